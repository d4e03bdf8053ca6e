// The memory of a GradientBuffer and of ChangedRows.
#pragma once

#include "../stages/sparse.hpp"
#include "snapshot.hpp"

TBE_NAMESPACE_BEGIN
class GradientBuffer;
TBE_NAMESPACE_END

TBE_DETAIL_NAMESPACE_BEGIN

/// The most floats in this many distinct rows: those of the widest tables first. A keyed table may be given any number.
inline std::int64_t most_floats(const Layout& layout, std::int64_t entries) {
  std::int64_t floats = 0;
  for (int dim = layout.max_dim(); dim != 0 && entries != 0;) {
    int narrower = 0;
    for (const Table& table : layout.tables()) {
      const std::int64_t taken = table.dim != dim ? 0 : (table.keys ? entries : min(entries, table.rows));
      floats += taken * dim;
      entries -= taken;
      if (table.dim < dim) narrower = max(narrower, table.dim);
    }
    dim = narrower;
  }
  return floats;
}

class GradientMemory;

/// A buffer reaches its KeptGradient through this, so that a program which keeps none compiles none of that.
struct UnwrittenGradient {
  explicit UnwrittenGradient(const void* own_kind) : kind(own_kind) {}
  virtual ~UnwrittenGradient() = default;
  /// Fills the buffer's arrays, if it holds their gradient. Several threads may ask at once.
  virtual Status write_out(GradientMemory& memory) = 0;

  const void* kind;  // Names the type of its device.
  std::atomic<bool> is_held{false};
};

/// Takes the arrays of a gradient, but for its values.
inline SparseGradient take_entries(Arena& arena, const Layout& layout, std::int64_t entries, bool is_compact) {
  SparseGradient gradient;
  gradient.tables = {arena.take<std::int32_t>(entries), entries};
  gradient.rows = {arena.take<std::int64_t>(entries), entries};
  gradient.count = arena.take<std::int32_t>(1);
  if (layout.has_keys()) gradient.marks = arena.take<std::uint8_t>(entries);
  if (is_compact) gradient.starts = {arena.take<std::int64_t>(entries), entries};
  return gradient;
}

class GradientMemory {
 public:
  GradientMemory() = default;
  explicit GradientMemory(Compact form) : compact_(form) {}

  /// They are empty while the gradient is unwritten.
  SparseGradient& arrays() { return view_; }
  Status write_out() { return unwritten == nullptr ? Status{} : unwritten->write_out(*this); }
  void forget() {
    view_ = {};
    if (unwritten != nullptr) unwritten->is_held = false;
  }

  /// Whether a compact one is to keep a gradient in `kept` floats, whose rows would take `written`. It never takes more
  /// than its rows would, and one with fixed room reports a gradient that needs more.
  bool keeps(std::int64_t kept, std::int64_t written) const {
    return kept <= written && (compact_->floats == 0 || written <= compact_->floats);
  }
  bool is_padded() const { return !compact_; }

  /// Makes room for the gradient of this many ids, whose rows take `needed` floats.
  Status fit(const Layout& layout, std::int64_t ids, std::int64_t needed, const MemorySource& source) {
    const std::int64_t entries = most_entries_given(layout, ids);
    const std::int64_t most = compact_ ? most_floats(layout, entries) : 0;
    return resize(layout, entries, is_costly(most, ids) ? with_headroom(needed, most) : most, source);
  }

  /// Makes room for the gradient of a plan.
  template <class Device>
  Status fit_plan(const BoundTables& tables, const Plan& plan, Span<std::byte> scratch, const MemorySource& source,
                  const Device& device) {
    const Layout& layout = tables.layout;
    const std::int64_t ids = plan.capacity().indices;
    const std::int64_t entries = most_entries_given(layout, ids);
    std::int64_t floats = compact_ ? most_floats(layout, entries) : 0;
    // Only the plan knows which tables the ids are in. It is asked if the worst case is costly, and has no room yet.
    if (Device::has_data && is_costly(floats, ids)) {
      if (QueuesOf<Device>::capture_on(device) == no_capture) {
        auto* counted = Arena(scratch).take<std::int64_t>(1);
        std::int64_t needed = 0;
        TBE_DETAIL_TRY(stages::count_floats(tables, plan, counted, device));
        TBE_DETAIL_TRY(device.copy(&needed, counted, sizeof needed));
        floats = with_headroom(needed, floats);
      } else if (room_ != 0) {
        floats = room_;
      }
    }
    return resize(layout, entries, floats, source);
  }

  /// Makes room for the sum of gradients, which has no more floats than they have.
  Status fit_sum(const Layout& layout, Span<const SparseGradient> gradients, const MemorySource& source) {
    TBE_DETAIL_TRY(check_count("entries of a sparse gradient", entries_in(gradients), limits::indices));
    const std::int64_t entries = most_entries_given(layout, entries_in(gradients));
    return resize(layout, entries, compact_ ? min(most_floats(layout, entries), floats_in(layout, gradients)) : 0,
                  source);
  }

  std::unique_ptr<UnwrittenGradient> unwritten;

 private:
  /// An entry's table, row and start take 20 bytes. This many floats for each id keep that within 32.
  static constexpr std::int64_t spare_floats = 3;

  bool is_costly(std::int64_t most, std::int64_t ids) const {
    return compact_ && compact_->floats == 0 && most > max(room_, ids * spare_floats);
  }
  /// Half as much again, so that batches of different sizes settle at once.
  std::int64_t with_headroom(std::int64_t needed, std::int64_t most) const {
    return needed > room_ ? min(most, needed + needed / 2) : room_;
  }

  Status resize(const Layout& layout, std::int64_t entries, std::int64_t floats, const MemorySource& source) {
    if (compact_ && compact_->floats != 0) {
      TBE_DETAIL_TRY(check_count("floats of a compact gradient", compact_->floats, limits::weights));
      floats = min(floats, compact_->floats);
    }
    const Shape shape = compact_ ? Shape{1, floats} : Shape{entries, layout.max_dim()};
    TBE_DETAIL_TRY(lay_out(storage_, {source, "a sparse gradient"}, [&](Arena& arena) {
      view_ = take_entries(arena, layout, entries, compact_.has_value());
      view_.values = {arena.take<float>(shape.rows * shape.cols), shape.rows, shape.cols};
    }));
    room_ = max(room_, floats);
    return {};
  }

  std::optional<Compact> compact_;
  Buffer storage_;
  SparseGradient view_;
  std::int64_t room_ = 0;  // The most floats that a compact gradient has been given.
};

/// One gradient of a braced list: some arrays, or a buffer that need not write its own.
struct ListedGradient {
  SparseGradient view;
  GradientMemory* buffer = nullptr;

  ListedGradient() = default;
  ListedGradient(const SparseGradient& given) : view(given) {}
  ListedGradient(const GradientBuffer& given);
};

/// At most one of these is set.
struct GradientArguments {
  Span<const SparseGradient> views;
  Span<const ListedGradient> listed{};
  ListedGradient one{};

  Span<const ListedGradient> entries() const { return one.buffer != nullptr ? Span(&one, 1) : listed; }

  Status check_apart_from(GradientMemory& result) const {
    for (const ListedGradient& own : entries()) {
      if (own.buffer == &result) return invalid("a merge cannot write to one of its own gradients");
      TBE_DETAIL_TRY(check_apart({&own.view, 1}, result.arrays()));
    }
    return check_apart(views, result.arrays());
  }
};

/// A prepared update together with its memory.
struct UpdateMemory {
  Buffer storage;
  PreparedUpdate update;
};

inline RowIds<std::int64_t> part_of(const RowIds<std::int64_t>& ids, Range entries) {
  return {{ids.tables.data() + entries.begin, entries.size()}, {ids.rows.data() + entries.begin, entries.size()}};
}

/// Copies a list to the device, unless that is the host.
template <class Device>
Status upload_ids(RowIds<std::int64_t>& ids, Buffer& storage, const MemorySource& source, const Device& device) {
  if (Device::on_host || ids.rows.empty()) return {};
  const std::size_t count = ids.rows.size();
  TBE_DETAIL_TRY(storage.reserve(12 * count + Arena::alignment, source, "a list of rows"));
  auto* rows = reinterpret_cast<std::int64_t*>(Arena(storage.bytes()).take_bytes(12 * count).data());
  const RowIds<std::int64_t> host =
      std::exchange(ids, {{reinterpret_cast<std::int32_t*>(rows + count), count}, {rows, count}});
  TBE_DETAIL_TRY(device.copy(rows, host.rows.data(), 8 * count));
  return device.copy(rows + count, host.tables.data(), 4 * count);
}

struct RowList {
  std::vector<std::int32_t> tables;  // These two on the host.
  std::vector<std::int64_t> rows;
  std::size_t floats = 0;
  std::uint64_t keyed_rows = 0;  // A hash of the changed rows of keyed tables, free ones too.
  RowIds<std::int64_t> ids;
  std::vector<std::int32_t> erased_tables;  // These two on the host.
  std::vector<std::int64_t> erased_keys;
  RowIds<std::int64_t> erased;
  Buffer ids_storage, erased_storage;

  void clear() {
    for (auto* list : {&tables, &erased_tables}) list->clear();
    for (auto* list : {&rows, &erased_keys}) list->clear();
    floats = keyed_rows = 0;
    ids = erased = {};
  }

  /// Gives the rows and keys that have been appended since the last call to this table.
  template <class = void>
  void close_table(int table, int dim) {
    floats += (rows.size() - tables.size()) * static_cast<std::size_t>(dim);
    tables.resize(rows.size(), table);
    erased_tables.resize(erased_keys.size(), table);
  }

  template <class Device>
  Status upload(const MemorySource& source, const Device& device) {
    TBE_DETAIL_TRY(upload_ids(ids = {tables, rows}, ids_storage, source, device));
    return upload_ids(erased = {erased_tables, erased_keys}, erased_storage, source, device);
  }
};

TBE_DETAIL_NAMESPACE_END
