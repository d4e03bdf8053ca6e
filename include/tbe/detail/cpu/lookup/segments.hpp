// Cuts a batch into tasks that move equal numbers of bytes, and each task into runs of one feature's bags.
#pragma once

#include "../dispatch.hpp"
#include "../faults.hpp"
#include "decoders.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// See Segment::prefetch_pages. A burst lies beyond the rows that are prefetched whole, so that their pages are ready.
inline constexpr std::int64_t burst = 32;

/// See PoolBags::add_in_groups. Rows are prefetched at least this far ahead.
inline constexpr int rows_in_group = 4;

struct BagCursor {
  std::int64_t number;
  Range positions;
  std::int64_t element;  // Its place in the output.
};

/// Consecutive bags of one feature whose outputs are evenly spaced. The offsets between them are not checked yet.
template <class index_t>
struct Segment {
  const index_t* ids;
  const float* weights;
  Offsets offsets;
  PlainResolver resolver;
  const std::byte* data;
  std::int64_t stride;  // In bytes.
  int feature;
  int dim;
  BagBlock block;
  /// From the first bag's start to the end of what the task does for this feature, which may be further segments.
  Range positions;
  std::int64_t ahead;              // The prefetch distance, in positions.
  const index_t* last_with_ahead;  // The last id that has another that far after it.
  bool bursts;

  TBE_DETAIL_INLINE BagCursor before_first_bag() const {
    return {block.bags.begin - 1, {0, positions.begin}, block.first_element - block.stride};
  }

  /// False after the last bag, and at a bad offset, which it notes.
  TBE_DETAIL_INLINE bool advance(BagCursor& bag, Findings& findings) const {
    if (++bag.number >= block.bags.end) return false;
    bag.positions = {bag.positions.end, offsets[bag.number + 1]};
    bag.element += block.stride;
    if (TBE_DETAIL_LIKELY(bag.positions.begin <= bag.positions.end && bag.positions.end <= positions.end)) return true;
    findings.bad_bag(bag.number);
    return false;
  }

  TBE_DETAIL_INLINE Resolved resolve(const index_t* id) const { return resolver.resolve(*id); }

  template <class T>
  TBE_DETAIL_INLINE const T* row(const Resolved& id) const {
    return reinterpret_cast<const T*>(data + id.row * stride);
  }

  /// A prefetch that misses the TLB blocks the instructions behind it, so spread-out ones walk the page tables one or
  /// two at a time. Now and then this requests the starts of many rows back to back, and their walks overlap.
  /// The caller is at `count` ids from `id` on.
  template <int count = 1>
  TBE_DETAIL_INLINE void prefetch_pages(const index_t* id) const {
    if (TBE_DETAIL_LIKELY(reinterpret_cast<std::uintptr_t>(id) % (burst * sizeof(index_t)) >= count * sizeof(index_t)))
      return;
    const std::int64_t lead = max(ahead, burst);
    if (!bursts || ids + positions.end - id < lead + burst) return;
    TBE_DETAIL_UNROLL(1)
    for (const index_t* next = id + lead; next < id + lead + burst; next += 4)
      for (int i = 0; i < 4; ++i) Prefetch<std::byte>::in(*this, next[i]).prefetch_byte(0);
  }

  /// The row to prefetch while reading that of `*id`, across bag boundaries. It is not checked.
  TBE_DETAIL_INLINE std::int64_t row_ahead(const index_t* id) const { return *id_ahead(id); }
  TBE_DETAIL_INLINE const index_t* id_ahead(const index_t* id) const { return min(id, last_with_ahead) + ahead; }
};

/// Finds a segment's rows as the segment itself does, but through a remapping if its table has one.
template <class index_t>
struct PrunedRows {
  const Segment<index_t>& segment;
  const Resolver& resolver;

  TBE_DETAIL_INLINE Resolved resolve(const index_t* id) const { return resolver.resolve(*id); }

  /// An entry of the remapping is requested twice as far ahead as its row.
  template <int count = 1>
  TBE_DETAIL_INLINE void prefetch_pages(const index_t* id) const {
    if (resolver.remapping.empty()) return segment.template prefetch_pages<count>(id);
    for (int i = 0; i < count; ++i) {
      const std::int64_t far = segment.ids[min(id - segment.ids + i + 2 * segment.ahead, segment.positions.end - 1)];
      Prefetch(static_cast<const std::byte*>(resolver.remapping.data()), far, resolver.remapping.is_64_bit() ? 8 : 4)
          .prefetch_byte(0);
    }
  }

  TBE_DETAIL_INLINE std::int64_t row_ahead(const index_t* id) const {
    Resolved next = resolve(segment.id_ahead(id));
    return next.present ? next.row : 0;
  }
};

/// One panel of a segment, and where its output goes.
template <class index_t, class out_t>
struct PanelLookup {
  Segment<index_t> segment;
  Panel panel;
  Resolver resolver;
  out_t* output;
  float* scratch;
  bool streaming;  // The output is written past the caches.
};

/// The bytes that some of a feature's bags move. Offsets are not checked yet, so any values must give some cut.
template <class index_t>
TBE_DETAIL_OUT_OF_LINE std::int64_t bytes_moved(const Lookup<index_t>& lookup, int feature, Range bags) {
  const Range positions = lookup.positions_of(bags);
  const std::int64_t rows = bags.size() + (lookup.holds(positions) ? positions.size() : 0);
  // Capped so that the sum over features cannot overflow, whatever the offsets.
  const std::int64_t row_bytes = lookup.tables.table_of(feature).row_bytes + cache_line;
  return min(rows * row_bytes, std::int64_t{1} << 42);
}

/// The first bag with at least `bytes` before it.
template <class index_t>
std::int64_t bag_after(const Lookup<index_t>& lookup, std::int64_t bytes) {
  for (int feature = 0; feature < lookup.bags.features; ++feature) {
    const Range bags = lookup.bags.of(feature);
    const std::int64_t own = bytes_moved(lookup, feature, bags);
    const auto reached = [&](std::int64_t bag) { return bytes_moved(lookup, feature, {bags.begin, bag}) >= bytes; };
    if (bytes < own) return first_where(bags.begin, bags.end, reached);
    bytes -= own;
  }
  return lookup.bags.count;
}

/// Rows of several lines that all come from memory fill its queues by themselves, and bursts only get in their way,
/// until a row is so wide that it meets a new page whatever its id. Rows are taken to come from memory if no id near
/// the start repeats a close neighbour, as some do in any skewed stream.
template <class index_t>
bool gains_from_bursts(Span<const index_t> ids, int row_bytes, Isa isa) {
  constexpr std::size_t sample = 128;
  constexpr std::size_t neighbours = 4;
  // Cores that have AVX-512 also have longer queues.
  const int fills_queues = isa == Isa::avx512 ? 8 * cache_line : 2 * cache_line + 1;
  if (row_bytes < fills_queues || row_bytes >= 24 * cache_line || ids.size() < sample + neighbours) return true;
  for (std::size_t i = 0; i < sample; ++i)
    if (std::count(&ids[i + 1], &ids[i + 1] + neighbours, ids[i]) != 0) return true;
  return false;
}

/// Adds up `body(segment)` over the segments of some of one feature's bags.
template <class Tuning, class index_t, class Body>
Findings each_segment_of(const Lookup<index_t>& lookup, int feature, Range bags, const Context<Tuning>& context,
                         Body& body) {
  Range positions = lookup.positions_of(bags);
  Findings findings;
  if (!lookup.holds(positions)) {
    findings.bad_bag(bags.begin);
    return findings;
  }
  const TableInfo& table = lookup.tables.table_of(feature);

  const bool bursts =
      gains_from_bursts(Span(lookup.ids + positions.begin, positions.size()), table.row_bytes, context.isa);
  // A narrow row is added so quickly that the time which memory takes to answer spans more of them.
  const std::int64_t furthest = !bursts ? 3 * burst / 4 : table.row_bytes < 4 * cache_line ? 2 * burst : burst;
  const std::int64_t wanted =
      std::clamp<std::int64_t>(rows_ahead(Tuning::prefetch_bytes, table.row_bytes), rows_in_group, furthest);
  const std::int64_t last = max(positions.end - 1, positions.begin);
  const std::int64_t ahead = min(wanted, last - positions.begin);
  const index_t* last_with_ahead = lookup.ids + (last - ahead);
  for (const index_t id : Span(lookup.ids + positions.begin, min(wanted, positions.size())))
    Prefetch<std::byte>::in(table, id).prefetch_all(table.row_bytes);

  while (bags.size() > 0 && !findings.has_bad_bag()) {
    const BagBlock whole = lookup.bags.block_of(bags.begin, feature, lookup.tables.features[feature].columns);
    const BagBlock block{{bags.begin, min(whole.bags.end, bags.end)}, whole.element_of(bags.begin), whole.stride};
    findings.merge(
        body(Segment<index_t>{lookup.ids, lookup.weights, lookup.offsets, table.resolver.ids, table.data, table.stride,
                              feature, table.dim, block, positions, ahead, last_with_ahead, bursts}));
    bags.begin = block.bags.end;
    positions.begin = lookup.offsets[bags.begin];
  }
  return findings;
}

/// The same over the whole batch, on the context's threads.
template <class index_t, class Tuning, class Body>
Findings each_segment(const Lookup<index_t>& lookup, const Context<Tuning>& context, Body body) {
  Findings findings;
  if (lookup.bags.count == 0) return findings;
  std::int64_t bytes = 0;
  for (int feature = 0; feature < lookup.bags.features && context.team.size > 1; ++feature)
    bytes += bytes_moved(lookup, feature, lookup.bags.of(feature));
  const std::int64_t tasks = context.team.tasks_for(bytes);
  const auto cut = [&](std::int64_t task) -> std::int64_t {
    if (task == 0) return 0;
    return task == tasks ? lookup.bags.count : bag_after(lookup, bytes / tasks * task);
  };

  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range share{cut(task), cut(task + 1)};
    if (share.size() == 0) return;
    for (int feature = lookup.bags.feature_of(share.begin); lookup.bags.first_of(feature) < share.end; ++feature) {
      const Range own = lookup.bags.of(feature);
      findings.merge(
          each_segment_of(lookup, feature, {max(own.begin, share.begin), min(own.end, share.end)}, context, body));
    }
  });
  return findings;
}

/// Calls `body(position)` for the spare capacity before the first bag and after the last.
template <class index_t, class Body>
void each_position_outside_bags(const Lookup<index_t>& lookup, Body body) {
  const Range used = lookup.used_positions();
  for (std::int64_t position = 0; position < used.begin; ++position) body(position);
  for (std::int64_t position = used.end; position < lookup.id_count; ++position) body(position);
}

TBE_CPU_NAMESPACE_END
