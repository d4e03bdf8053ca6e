// The gradient of a table that Max pools; see MaxBatch.
//
// Beside each bag's gradient go its *winners*: for each column, the first row that holds the maximum. A run's sum
// takes from a bag only the columns that its row has won. Runs are summed a *tile* at a time, into scratch that stays
// in the cache, and the reduction then takes a tile as runs of one entry each. So its kernels know nothing of Max.
#pragma once

#include "../lookup/segments.hpp"
#include "sum_runs.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// One worker's view of such a table.
struct MaxTable {
  const TableList& tables;
  const PlanHeader& header;
  const PlanArrays& plan;
  const Runs& runs;
  float* gradient;
  std::int64_t elements;  // Of the gradient, which as many winners follow.
  float* rows;            // Room for two.
  float* tile;
  Isa isa;
};

/// What `MaxBatch::functions` points to on the CPU.
struct MaxFunctions {
  void (*find_winners)(const MaxTable&, int feature, Range bags);
  void (*sum_piece)(const MaxTable&, std::int64_t run, Range entries);
  /// Sums as many of these runs as a tile holds.
  Runs (*sum_tile)(const MaxTable&, Range runs);
};

template <class index_t, class emb_t>
struct FindWinners {
  Segment<index_t> segment;
  float* winners;  // From the segment's first bag on. Each has the bits of what the plan groups its id by.
  float* scratch;
  const index_t* groups;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    using Set = typename RowWidth::Set;
    Findings findings;
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      Row<RowWidth> first(width, scratch);
      Row<RowWidth> largest(width, scratch + scratch_floats(width.dim()));
      bool found = false;
      for (std::int64_t position = bag.positions.begin; position < bag.positions.end; ++position) {
        segment.prefetch_pages(segment.ids + position);
        Resolved id = segment.resolve(segment.ids + position);
        if (TBE_DETAIL_UNLIKELY(!id.present)) continue;
        const auto next = Prefetch<emb_t>::in(segment, segment.row_ahead(segment.ids + position));
        const auto* row = segment.template row<emb_t>(id);
        const Floats<Set> own = from_bits(Bits<Set>(static_cast<std::uint32_t>(groups[position])));
        if (found) {
          width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
            next.prefetch(width, slice);
            const Floats<Set> values = load<Set>(row + slice.column, slice.lanes);
            first[slice.nth] = Set::select(largest[slice.nth] < values, own, first[slice.nth]);
            largest[slice.nth] = Set::raised(largest[slice.nth], values);
          });
        } else {
          largest.read(row, next);
          width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { first[slice.nth] = own; });
          found = true;
        }
      }
      // No run has the bits of `no_row`.
      if (!found)
        width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { first[slice.nth] = from_bits(Bits<Set>(~0U)); });
      first.write(winners + (bag.number - segment.block.bags.begin) * width.dim());
    }
    return findings;
  }
};

class MaxRuns : public Runs {
 public:
  explicit MaxRuns(const MaxTable& table) : Runs(table.runs), to_winners_(table.elements) {}

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void add(std::int64_t run, Range entries, Row<RowWidth>& total) const {
    using Set = typename RowWidth::Set;
    const Bits<Set> own = static_cast<std::uint32_t>(row(run));
    // A row that a bag has twice wins once. Its entries are neighbours.
    std::uint32_t previous = entries.begin > begin(run) ? term_of(entries.begin - 1).source : 0;
    for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
      const Term term = term_of(entry);
      const float* from = source(term.source & ~under_max);
      if (TBE_DETAIL_UNLIKELY(term.source < under_max)) {
        total.add(from, term.scale);
      } else if (TBE_DETAIL_LIKELY(term.source != previous)) {
        total.add_each(Unscaled{}, [&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
          return Set::where_equal(to_bits(load<Set>(from + to_winners_ + slice.column, slice.lanes)), own,
                                  load<Set>(from + slice.column, slice.lanes));
        });
      }
      previous = term.source;
    }
  }

 private:
  std::int64_t to_winners_;
};

template <class index_t, class emb_t, class Pooling, class Tuning>
void find_winners(const MaxTable& table, int feature, Range bags) {
  if (bags.size() == 0 || !FeaturePolicy<Pooling>(table.tables, feature).is_max()) return;
  const Lookup<index_t> lookup = max_lookup<index_t>(table.tables, table.header);
  const Context<Tuning> context{{}, table.isa};
  const std::int64_t bag_to_source = table.plan.features[feature].first_source - lookup.bags.first_of(feature);
  const auto* groups = static_cast<const index_t*>(table.header.max.groups);
  const auto find = [&](const Segment<index_t>& segment) {
    const std::int64_t source = segment.block.bags.begin + bag_to_source;
    float* winners = table.gradient + table.elements + source * segment.dim;
    return context.run(FindWinners<index_t, emb_t>{segment, winners, table.rows, groups}, segment.dim);
  };
  each_segment_of(lookup, feature, bags, context, find);
}

template <class Tuning>
void sum_max_piece(const MaxTable& table, std::int64_t run, Range entries) {
  Context<Tuning>{{}, table.isa}.template run<AnyWidth>(SumPiece<MaxRuns>{MaxRuns(table), run, entries, table.rows},
                                                        table.runs.dim());
}

template <class Tuning>
Runs sum_max_tile(const MaxTable& table, Range runs) {
  const int dim = table.runs.dim();
  const auto count = static_cast<std::int32_t>(min(runs.size(), RunTile::runs_of_width(dim)));
  const RunTile tile(table.tile);
  const StoreSums sink{tile.sums, dim, runs.begin};
  Context<Tuning>{{}, table.isa}.run(
      SumRuns<StoreSums, MaxRuns>{MaxRuns(table), {runs.begin, runs.begin + count}, 0, table.rows, sink}, dim);
  make_single({table.runs.list() + runs.begin, count}, tile.runs, tile.order);
  return {tile, count, {tile.sums, count, dim}};
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status run(const MaxFunctionsCall<index_t, emb_t, Pooling>& call, const Context<Tuning>& /*context*/) {
  static constexpr MaxFunctions functions{find_winners<index_t, emb_t, Pooling, Tuning>, sum_max_piece<Tuning>,
                                          sum_max_tile<Tuning>};
  *call.functions = &functions;
  return {};
}

TBE_CPU_NAMESPACE_END
