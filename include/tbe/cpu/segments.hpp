// Cuts a batch into tasks that move equal numbers of bytes, and each task into runs of one feature's bags.
#pragma once

#include <cstdint>

#include "../core/calls.hpp"
#include "../core/integers.hpp"
#include "abi.hpp"
#include "faults.hpp"
#include "row.hpp"
#include "threads.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Consecutive bags of one feature. Its first and last offsets have been checked; those between have not.
template <class index_t>
struct Segment {
  Lookup<index_t> lookup;
  TableInfo table;
  int feature;
  Columns columns;
  Range bags;
  Range positions;
  std::int64_t ahead;  // The prefetch distance, in positions.

  /// Calls `body(positions, element)` for each bag, where `element` is its place in the output. False at a bad offset.
  template <class Body>
  TBE_DETAIL_INLINE bool each_bag(Body body) const {
    std::int64_t begin = positions.begin;
    for (std::int64_t bag = bags.begin; bag < bags.end;) {
      const BagBlock block = lookup.bags.block_of(bag, feature, columns);
      const std::int64_t last = smaller(block.bags.end, bags.end);
      for (std::int64_t element = block.element_of(bag); bag < last; ++bag, element += block.stride) {
        const std::int64_t end = lookup.offsets[bag + 1];
        if (TBE_DETAIL_UNLIKELY(end < begin || end > positions.end)) return false;
        body(Range{begin, end}, element);
        begin = end;
      }
    }
    return true;
  }

  template <class emb_t>
  TBE_DETAIL_INLINE const emb_t* row(std::int64_t id) const {
    return static_cast<const emb_t*>(table.data) + id * table.stride;
  }

  /// The row to prefetch while reading that of `position`, across bag boundaries.
  template <class emb_t>
  TBE_DETAIL_INLINE Upcoming<emb_t> upcoming(std::int64_t position) const {
    return {static_cast<const emb_t*>(table.data), lookup.ids[smaller(position + ahead, positions.end - 1)],
            table.stride};
  }
};

/// The bytes that a batch moves, bag by bag. Offsets are not checked yet, so any values must give some cut.
template <class index_t>
class BatchCost {
 public:
  BatchCost(const Lookup<index_t>& lookup, std::int64_t element_bytes)
      : lookup_(lookup), element_bytes_(element_bytes) {}

  std::int64_t total() const {
    std::int64_t bytes = 0;
    for (int feature = 0; feature < lookup_.bags.features; ++feature) bytes += cost(feature, lookup_.bags.of(feature));
    return bytes;
  }

  /// The first bag with at least `bytes` before it.
  std::int64_t bag_at(std::int64_t bytes) const {
    for (int feature = 0; feature < lookup_.bags.features; ++feature) {
      const Range bags = lookup_.bags.of(feature);
      const std::int64_t own = cost(feature, bags);
      if (bytes < own)
        return first_where(bags.begin, bags.end, [&](std::int64_t bag) {
          return cost(feature, {bags.begin, bag}) >= bytes;
        });
      bytes -= own;
    }
    return lookup_.bags.count;
  }

 private:
  std::int64_t cost(int feature, Range bags) const {
    const Range positions = lookup_.positions_of(bags);
    const std::int64_t rows = bags.size() + (lookup_.holds(positions) ? positions.size() : 0);
    // Capped so that the sum over features cannot overflow, whatever the offsets.
    const std::int64_t row_bytes = lookup_.tables.features[feature].columns.count * element_bytes_ + cache_line;
    return smaller(rows * row_bytes, std::int64_t{1} << 42);
  }

  const Lookup<index_t>& lookup_;
  std::int64_t element_bytes_;
};

/// Adds up `body(segment)` over segments that cover the batch, on the context's threads.
template <class emb_t, class index_t, class Context, class Body>
void each_segment(const Lookup<index_t>& lookup, const Context& context, Verdict& verdict, Body body) {
  if (lookup.bags.count == 0) return;
  const BatchCost<index_t> cost(lookup, sizeof(emb_t));
  const std::int64_t bytes = context.team.size == 1 ? 0 : cost.total();
  const std::int64_t tasks = context.team.tasks_for(bytes);
  const auto cut = [&](std::int64_t task) -> std::int64_t {
    if (task == 0) return 0;
    return task == tasks ? lookup.bags.count : cost.bag_at(bytes / tasks * task);
  };

  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range share{cut(task), cut(task + 1)};
    if (share.size() == 0) return;
    for (int feature = lookup.bags.feature_of(share.begin); lookup.bags.first_of(feature) < share.end; ++feature) {
      const Range own = lookup.bags.of(feature);
      const Range bags{larger(own.begin, share.begin), smaller(own.end, share.end)};
      const Range positions = lookup.positions_of(bags);
      if (!lookup.holds(positions)) return verdict.add({0, true});
      const TableInfo& table = lookup.tables.table_of(feature);
      const std::int64_t ahead = context.rows_ahead(table.dim * std::int64_t{sizeof(emb_t)});
      for (std::int64_t position = positions.begin; position < smaller(positions.begin + ahead, positions.end);
           ++position) {
        Upcoming(static_cast<const emb_t*>(table.data), lookup.ids[position], table.stride).prefetch_all(table.dim);
      }
      verdict.add(body(
          Segment<index_t>{lookup, table, feature, lookup.tables.features[feature].columns, bags, positions, ahead}));
    }
  });
}

/// Calls `body(position)` for the spare capacity before the first bag and after the last.
template <class index_t, class Body>
void each_position_outside_bags(const Lookup<index_t>& lookup, Body body) {
  const Range used = lookup.bags.count == 0 ? Range{} : lookup.positions_of({0, lookup.bags.count});
  if (!lookup.holds(used)) return;
  for (std::int64_t position = 0; position < used.begin; ++position) body(position);
  for (std::int64_t position = used.end; position < lookup.id_count; ++position) body(position);
}

TBE_CPU_NAMESPACE_END
