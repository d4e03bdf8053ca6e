// The overlay of a server that was opened in place: its lookups and its changes, over all its tables.
#pragma once

#include "../../detail/kernels/row_entries.hpp"
#include "opened_table.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// `Device` is one of the host.
template <class Device>
class OpenedFile final : public Overlay {
 public:
  FileStatus open(const TensorReader& file, const Manifest& manifest, std::int64_t most_places) {
    constexpr std::int64_t room_for_changes = std::int64_t{1} << 37;
    TBE_DETAIL_TRY(file_.open(file));
    tables_ = std::vector<OpenedTable>(manifest.tables.size());
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const OpenedTable::Room room{room_for_changes / size_of(tables_), most_places};
      TBE_DETAIL_TRY(tables_[table].open(file_, file, manifest.tables[table], room));
      tables_[table].memory.fp8 = manifest.fp8;
    }
    return {};
  }

  Span<const OpenedTable> tables() const { return tables_; }

  void bind(const BoundTables& described, const MemorySource& source) {
    described_ = &described;
    source_ = source;
    places_.resize(tables_.size());
    for (int table = 0; table < size_of(tables_); ++table) {
      Span<OpenedTable>{tables_}[table].bind(described.list.tables[table]);
      describe_places(table);
    }
  }

  Status resolve(ResolvedBatch& batch, bool was_requested, Buffer& memory, const void* device) const override {
    const KeySource source = batch.source(described_->list, batch.ids);
    if (!was_requested) request(source);
    if (!has_moved_rows_) return {};
    void* rows = nullptr;
    TBE_DETAIL_TRY(lay_out(memory, {source_, "the rows of a batch"},
                           [&](Arena& arena) { rows = arena.take<std::byte>(bytes_in(batch.ids)); }));
    batch.rows = integers_at(rows, batch.ids);
    batch.moved = places_.data();
    return find_all(source, batch.rows, device);
  }

  /// Asking for a page that is in memory takes longer than a lookup, so it first samples whether any is not.
  void request(const KeySource& source) const override {
    if (!source.is_list() && !is_cold(source)) return;
    std::vector<Range> places;
    const auto add = [&](Range place) {
      if (place.size() != 0) places.push_back(place);
    };
    each_id(source, [&](const OpenedTable& table, std::int64_t id) { add(table.first_read(id)); });
    file_.request(places);
    each_id(source, [&](const OpenedTable& table, std::int64_t id) {
      const std::array<Range, 2> later = table.later_reads(id);
      add(later[0]);
      if (!source.is_list()) add(later[1]);
    });
    file_.request(places);
  }

  Status find(const KeySource& source, std::int64_t* rows, const void* device) const override {
    return find_all(source, {rows, source.size()}, device);
  }

  Status gather(NamedRows rows, Span<std::byte> memory, const void* device) const override {
    Arena arena(memory);
    const auto count = static_cast<std::int32_t>(rows.ids.size());
    auto* places = arena.take<std::int64_t>(count);
    TBE_DETAIL_TRY(find(KeySource::of(rows.tables, rows.table_numbers, rows.ids), places, device));
    for (std::int32_t entry = 0; entry < count; ++entry) {
      // A table that does not exist keeps its id too, for the fault to name.
      if (places[entry] >= no_row || rows.table_numbers[entry] < 0 || rows.table_numbers[entry] >= size_of(tables_) ||
          !Span(tables_)[rows.table_numbers[entry]].has_moved_rows())
        continue;
      const Located found = locate(rows, entry);
      return Status(rows.fault(found.code, entry, found.limit));
    }
    rows.tables.tables = places_.data();
    rows.ids = {places, count};
    return static_cast<const Device*>(device)->run(GatherCall{rows, {arena, count}});
  }

  Status commit(const PreparedUpdate& update, Range entries) override {
    const UpdateHeader& header = Access::contents(update);
    if (header.cached) return refused_when_opened("UpdateOptions::cache");
    Arena arena(Access::storage(update));
    const UpdateStorage storage(arena, described_->layout, header);
    const UpdateArrays& arrays = storage.arrays;
    const auto has_keys = [&](std::int32_t table) { return described_->layout.table(table).keys.has_value(); };
    std::map<std::int32_t, std::array<std::int64_t, 2>> counts;  // The entries of each table, and its new keys.
    for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
      const RowEntry at = arrays.entries[entry];
      if (at.row == RowEntry::dropped) continue;
      auto& [all, added] = counts[at.table];
      ++all;
      // The row of a key is still the first entry that has it.
      if (has_keys(at.table) && (at.row == entry || at.row < entries.begin))
        added += Span(tables_)[at.table].lacks(storage.list.keys[entry]) ? 1 : 0;
    }
    for (const auto& [number, own] : counts) {
      OpenedTable& table = Span<OpenedTable>{tables_}[number];
      const std::int64_t rows = described_->layout.table(number).rows;
      if (own[1] != 0 && table.memory.key_counts->held + own[1] > rows)
        return Status(Code::no_room, "its {} rows are too few, and a server that was opened evicts no key", rows)
            .in_table(number);
      TBE_DETAIL_TRY(table.reserve(own[0]).in_table(number));
    }
    for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
      const RowEntry at = arrays.entries[entry];
      if (at.row == RowEntry::dropped) continue;
      const auto last = header.at_once ? static_cast<std::int32_t>(entry) : arrays.winners[entry];
      Span<OpenedTable>{tables_}[at.table].write(
          has_keys(at.table) ? storage.list.keys[entry] : at.row,
          header.borrowed != nullptr ? header.borrowed + arrays.starts[last] : arrays.staged_row(last));
    }
    for (const auto& [table, count] : counts) describe_places(table);
    return {};
  }

  Status erase(const AnyRowIds& ids) override {
    const KeySource source = ids.source(described_->list);
    std::map<int, std::int64_t> counts;
    for (std::int64_t entry = 0; entry < source.size(); ++entry) {
      if (source.table_at(entry) < 0) return Status(source.table_fault(entry));
      ++counts[source.table_at(entry)];
    }
    for (const auto& [table, count] : counts)
      TBE_DETAIL_TRY(Span<OpenedTable>{tables_}[table].reserve(count).in_table(table));
    for (std::int64_t entry = 0; entry < source.size(); ++entry)
      Span<OpenedTable>{tables_}[source.table_at(entry)].erase(source.ids[entry]);
    for (const auto& [table, count] : counts) describe_places(table);
    return {};
  }

  std::vector<KeyRecord> records(int table) const override { return Span(tables_)[table].records(); }

  void each_row(int table, Range rows, const std::function<void(std::int64_t, const std::byte*)>& take) const override {
    Span(tables_)[table].each_row(file_, rows, take);
  }

 private:
  /// Finds the places of one chunk of positions.
  struct FindChunk {
    const OpenedFile* file;
    KeySource source;
    IntegerSpan places;

    TBE_HOST_DEVICE void operator()([[maybe_unused]] std::int64_t chunk) const {
#ifndef __CUDA_ARCH__
      file->find_chunk(source, {chunk * OpenedTable::chunk, min((chunk + 1) * OpenedTable::chunk, source.size())},
                       places);
#endif
    }
  };

  Status find_all(const KeySource& source, const IntegerSpan& places, const void* device) const {
    const auto chunks = divide_up<std::int64_t>(source.size(), OpenedTable::chunk);
    return static_cast<const Device*>(device)->run(
        ForEachCall<FindChunk>{chunks, {this, source, places}, OpenedTable::chunk * 128});
  }

  void find_chunk(const KeySource& source, Range positions, const IntegerSpan& places) const {
    std::int64_t ids[OpenedTable::chunk];
    std::int64_t found[OpenedTable::chunk];
    void* to = const_cast<void*>(places.data());
    cpu::for_each_run(source, positions, [&](int table, Range run) {
      const bool is_wide = source.ids.is_64_bit();
      const std::int64_t* own = is_wide ? static_cast<const std::int64_t*>(source.ids.data()) + run.begin : ids;
      std::int64_t* result = places.is_64_bit() ? static_cast<std::int64_t*>(to) + run.begin : found;
      if (!is_wide) std::copy_n(static_cast<const std::int32_t*>(source.ids.data()) + run.begin, run.size(), ids);
      if (table < 0) {
        std::copy_n(own, run.size(), result);
      } else if (const int absent = Span(tables_)[table].find({own, run.size()}, result, !source.is_list());
                 absent != 0 && !source.is_list()) {
        __atomic_fetch_add(&Span(tables_)[table].memory.key_counts->absent, absent, __ATOMIC_RELAXED);
      }
      for (std::int64_t i = 0; !places.is_64_bit() && i < run.size(); ++i)
        static_cast<std::int32_t*>(to)[run.begin + i] = static_cast<std::int32_t>(found[i]);
    });
  }

  template <class Visit>
  void each_id(const KeySource& source, const Visit& visit) const {
    cpu::for_each_run(source, {0, source.size()}, [&](int table, Range run) {
      for (; table >= 0 && run.size() > 0; ++run.begin) visit(Span(tables_)[table], source.ids[run.begin]);
    });
  }

  /// Whether a recent sample has missed. Reading everything ahead pays once about one row in a hundred does.
  bool is_cold(const KeySource& source) const {
    constexpr std::int64_t usual_gap = 1021;
    constexpr int remembered = 128;
    thread_local std::int64_t next = 0;
    const std::int64_t gap = max(usual_gap, source.size() / 16);
    int left = cold_for_.load(std::memory_order_relaxed);
    const int before = left;
    for (; next < source.size(); next += gap) {
      const int table = source.table_at(next);
      if (table < 0 || left == remembered + 1) continue;
      const auto misses = [&](Range place) { return place.size() != 0 && !file_.is_resident(place.begin); };
      const OpenedTable& own = Span(tables_)[table];
      const bool missed = misses(own.first_read(source.ids[next])) || misses(own.later_reads(source.ids[next])[1]);
      left = missed ? remembered + 1 : max(left - 1, 0);
    }
    next = min(next - source.size(), usual_gap);
    if (left != before) cold_for_.store(min(left, remembered), std::memory_order_relaxed);
    return left != 0;
  }

  void describe_places(int table) {
    Span<TableInfo>{places_}[table] = Span(tables_)[table].info;
    has_moved_rows_ |= Span(tables_)[table].has_moved_rows();
  }

  MappedFile file_;
  std::vector<OpenedTable> tables_;
  const BoundTables* described_ = nullptr;
  MemorySource source_;
  std::vector<TableInfo> places_;
  bool has_moved_rows_ = false;
  mutable std::atomic<int> cold_for_{0};  // This many more samples.
};

TBE_DETAIL_IO_NAMESPACE_END
