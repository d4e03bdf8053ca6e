// The plans that were live when a checkpoint was taken, so that a run which loads it goes on with the same bits.
//
// Their rows stay pinned for as long as they would have, if buffers are reused in turn. A batch that was in flight has
// been counted already, so when it comes again it is only given the rows that it had. All this waits for the device,
// and is over once each buffer has been used.
#pragma once

#include "lease.hpp"
#include "results.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// One id of a batch.
struct Position {
  std::int64_t key;
  std::int64_t row;
  std::int32_t table;  // -1 unless it is a key.
};

struct ListPositions {
  FindKeysCall found;
  Position* positions;

  TBE_HOST_DEVICE void operator()(std::int64_t at) const {
    const int table = found.source.table_at(at);
    positions[at] = {found.source.ids[at], found.row_at(at),
                     table >= 0 && found.indexes[table].has_index() ? table : -1};
  }
};

/// Copies the keys of a batch, and the rows that have been found for them, to the host.
template <class Device>
Status fetch_positions(const FindKeysCall& found, const MemorySource& source, const Device& device,
                       std::vector<Position>& positions, Buffer* kept = nullptr) {
  positions.resize(static_cast<std::size_t>(found.source.size()));
  Buffer own;
  Buffer& storage = kept != nullptr ? *kept : own;
  ListPositions list{found, nullptr};
  TBE_DETAIL_TRY(lay_out(storage, {source, "the keys of a plan"},
                         [&](Arena& arena) { list.positions = arena.take<Position>(size_of(positions)); }));
  TBE_DETAIL_TRY(for_each_key(size_of(positions), list, device));
  return device.copy(positions.data(), list.positions, positions.size() * sizeof(Position));
}

/// For each table, its part of a plan that is in flight.
template <class = void>
std::vector<SavedPlan> parts_of(Span<const Position> positions, int table_count) {
  std::vector<SavedPlan> parts(static_cast<std::size_t>(table_count), SavedPlan{1});
  for (const Position& at : positions) {
    if (at.table < 0) continue;
    SavedPlan& part = Span<SavedPlan>{parts}[at.table];
    part.add_key(at.key);
    if (at.row != no_row) part.rows.push_back(at.row);
  }
  for (SavedPlan& part : parts) {
    std::sort(part.rows.begin(), part.rows.end());
    part.rows.erase(std::unique(part.rows.begin(), part.rows.end()), part.rows.end());
  }
  return parts;
}

/// A step that is about to be counted.
struct Arrival {
  enum class Kind {
    plain,       // It is not a prefetch.
    first_turn,  // Its buffer stands for that of the oldest saved plan.
    later_turn,  // The buffers have come round.
  } kind;
  const FindKeysCall* batch;  // Null for a sparse gradient, or for a prefetch that has failed.
};

/// A model reaches it through this, so that a program which loads nothing compiles none of it.
template <class Device>
struct Resumption {
  KeySource pins = KeySource::of({}, nullptr, {});

  virtual ~Resumption() = default;
  /// If the batch was in flight, it writes its rows and sets `replays`.
  virtual Status meet(const Arrival& arrival, Lease<Device>& lease, bool& replays) = 0;
  virtual bool empty() const = 0;
};

template <class Device>
class ResumedPlans final : public Resumption<Device> {
 public:
  ResumedPlans(const BoundTables& tables, MemorySource source)
      : plans(tables.layout.tables().size()), tables_(tables), source_(std::move(source)) {}

  std::vector<std::vector<SavedPlan>> plans;  // For each table, oldest first.
  std::uint32_t step = 0;                     // Of the spill, when they were loaded.

  bool empty() const override {
    return std::all_of(plans.begin(), plans.end(), [](const auto& own) { return own.empty(); });
  }

  /// Once another step has been counted, no batch is waited for any more.
  Status settle(const Device& device, bool& has_moved_on) {
    KeySpill spill;
    TBE_DETAIL_TRY(device.copy(&spill, tables_.spill, sizeof spill));
    has_moved_on = spill.step != step;
    for (auto& own : plans)
      for (SavedPlan& plan : own) plan.digest = has_moved_on ? SavedPlan::stepped : plan.digest;
    return {};
  }

  Status meet(const Arrival& arrival, Lease<Device>& lease, bool& replays) override {
    bool has_moved_on = lease.is_captured();
    if (!has_moved_on) TBE_DETAIL_TRY(settle(lease.device, has_moved_on));
    if (lease.is_captured() && first_in_flight(nullptr) >= 0)
      return invalid(
          "a graph cannot capture a step until the batches that were in flight in the checkpoint have been prefetched "
          "again");
    if (arrival.batch != nullptr && first_in_flight(nullptr) >= 0)
      TBE_DETAIL_TRY(replay(*arrival.batch, lease.device, replays));

    const bool is_over =
        lease.is_captured() ||
        (arrival.kind == Arrival::Kind::plain ? has_moved_on : arrival.kind == Arrival::Kind::later_turn && !replays);
    if (is_over) plans.assign(plans.size(), {});
    if (!replays && arrival.kind == Arrival::Kind::first_turn) drop(0);
    return pin(lease.device);
  }

  /// Puts the rows of all the plans in `pins`.
  Status pin(const Device& device) {
    this->pins = KeySource::of(tables_.list, nullptr, {});
    pinned_.clear();
    for (int table = 0; table < size_of(plans); ++table) {
      for (const SavedPlan& plan : Span(plans)[table])
        pinned_.rows.insert(pinned_.rows.end(), plan.rows.begin(), plan.rows.end());
      pinned_.close_table(table, 0);
    }
    TBE_DETAIL_TRY(pinned_.upload(source_, device));
    this->pins = AnyRowIds(pinned_.ids).source(tables_.list);
    return {};
  }

 private:
  /// The place of the first plan that is in flight and, if `parts` are given, has their keys. Otherwise -1.
  std::int64_t first_in_flight(const SavedPlan* parts) const {
    for (std::size_t place = 0;; ++place) {
      bool exists = false;
      bool matches = true;
      for (std::size_t table = 0; table < plans.size(); ++table) {
        if (place >= plans[table].size()) continue;
        const std::int64_t digest = plans[table][place].digest;
        exists = true;
        matches = matches && (parts == nullptr ? digest != SavedPlan::stepped : digest == parts[table].digest);
      }
      if (!exists || matches) return exists ? static_cast<std::int64_t>(place) : -1;
    }
  }

  void drop(std::int64_t place) {
    for (auto& own : plans)
      if (place < size_of(own)) own.erase(own.begin() + place);
  }

  Status replay(const FindKeysCall& batch, const Device& device, bool& replays) {
    std::vector<Position> positions;
    TBE_DETAIL_TRY(run_keys(device, batch));
    TBE_DETAIL_TRY(fetch_positions(batch, source_, device, positions));
    const std::int64_t place = first_in_flight(parts_of(positions, tables_.layout.table_count()).data());
    if (place < 0) return {};

    // A later prefetch may have admitted keys that this batch went without.
    std::vector<std::int64_t> rows(positions.size());
    const FindKeysCall on_host{nullptr, batch.source, rows.data()};
    for (std::int64_t at = 0; at < size_of(positions); ++at) {
      const Position& id = Span(positions)[at];
      const SavedPlan* saved =
          id.table >= 0 && place < size_of(Span(plans)[id.table]) ? Span(plans)[id.table].data() + place : nullptr;
      on_host.set_row(
          at, saved == nullptr || std::binary_search(saved->rows.begin(), saved->rows.end(), id.row) ? id.row : no_row);
    }
    TBE_DETAIL_TRY(device.copy(batch.rows, rows.data(), static_cast<std::size_t>(bytes_in(batch.source.ids))));
    drop(place);
    replays = true;
    return {};
  }

  const BoundTables& tables_;
  MemorySource source_;
  RowList pinned_;
};

TBE_DETAIL_NAMESPACE_END
