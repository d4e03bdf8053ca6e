// Plans a batch: write each id's sort key and its term, table by table; sort them; and list the runs.
//
// Ids and bags both count as *items* of work, and each warp takes the same number of items. So one very long bag and
// many empty ones are shared out like any others, and a warp searches only once, for its first bag.
#pragma once

#include "../faults.cuh"
#include "list_runs.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class index_t>
struct BatchPlanning : Planning {
  Lookup<index_t> lookup;
  CopyArrays copy;

  /// Features are counted in the order of TableList::table_features.
  TBE_DETAIL_DEVICE std::int64_t items_before(int feature) const {
    const FeatureStart start = scratch.feature_starts[feature];
    return start.entry + start.bag;
  }

  /// Calls `body(entry)` for the capacity that the bags leave unused.
  template <class Body>
  TBE_DETAIL_DEVICE void for_each_spare(Body body) const {
    const unsigned used = scratch.feature_starts[tables.feature_count].entry;
    for_each_thread(count - used, [&](unsigned spare) { body(used + spare); });
  }
};

/// One block works out where each feature's entries go, so that a table's lie together whatever the features' order.
template <class index_t>
TBE_DETAIL_DEVICE void place_features(const BatchPlanning<index_t>& job) {
  const Lookup<index_t>& lookup = job.lookup;
  const TableList& tables = job.tables;
  std::uint64_t entries_so_far = 0;
  unsigned bags_so_far = 0;
  for (int round = 0; round <= tables.feature_count; round += static_cast<int>(blockDim.x)) {
    const int feature = round + static_cast<int>(threadIdx.x);
    const Range own = feature < tables.feature_count ? lookup.bags.of(tables.table_features[feature]) : Range{};
    const Range positions = lookup.positions_of(own);
    const auto entries = block_sum(static_cast<std::uint64_t>(lookup.holds(positions) ? positions.size() : 0));
    const auto bags = block_sum(static_cast<unsigned>(own.size()));
    // With bad offsets the features may overlap, and claim more entries than there are.
    const auto entry = static_cast<unsigned>(min<std::uint64_t>(entries_so_far + entries.before, job.count));
    if (feature <= tables.feature_count) job.scratch.feature_starts[feature] = {entry, bags_so_far + bags.before};
    entries_so_far += entries.total;
    bags_so_far += bags.total;
  }
}

template <class index_t, class Pooling>
TBE_DETAIL_KERNEL void start_plan(const TBE_DETAIL_IN_PLACE BatchPlanning<index_t> job) {
  for_each_thread(job.copy.threads, [&](std::int64_t thread) { job.copy(thread); });
  const Lookup<index_t>& lookup = job.lookup;
  if (blockIdx.x == 0) {
    place_features(job);
    number_tables(job);
  }
  // Here rather than with the keys, since a padding row makes it a pass over the bag, and warps may share a bag.
  if constexpr (scales<Pooling>) {
    for_each_thread(lookup.bags.count, [&](std::int32_t bag) {
      const Range positions = lookup.positions_of({bag, bag + 1});
      const int feature = lookup.bags.feature_of(bag);
      job.scratch.bag_scales[bag] =
          bag_scale(FeaturePolicy<Pooling>(job.tables, feature), job.tables.features[feature].ids, lookup.ids,
                    lookup.holds(positions) ? positions : Range{});
    });
  }
}

/// A warp writes the unsorted entries of one feature. Its ids and bags are counted from its first, and id i of bag b is
/// item i + b. Whatever the offsets are, it stays within the feature's ids and entries.
template <class index_t, class Pooling>
struct EntryWriter {
  const BatchPlanning<index_t>& job;
  Findings& findings;
  int grouped_feature;
  int feature = job.tables.table_features[grouped_feature];
  FeaturePolicy<Pooling> policy{job.tables, feature};
  FeatureInfo info = load_whole(job.tables.features + feature);
  Range bags = job.lookup.bags.of(feature);
  std::int64_t first_position = job.lookup.offsets[bags.begin];
  unsigned first_entry = job.scratch.feature_starts[grouped_feature].entry;
  unsigned id_count = job.scratch.feature_starts[grouped_feature + 1].entry - first_entry;
  std::uint64_t first_key = job.scratch.first_keys[info.table];

  TBE_DETAIL_DEVICE void write(Range items) {
    if (id_count == 0) return;
    const auto bag_count = static_cast<unsigned>(bags.size());
    unsigned first = warp_first_where(0, items.begin > 0 ? bag_count - 1 : 0, [&](unsigned bag) {
      return id_at(job.lookup.offsets[bags.begin + bag + 1]) + bag > items.begin;
    });
    for (bool more = true; more && first < bag_count; first += warp_size) {
      const unsigned bag = min(first + lane_index(), bag_count - 1);
      const Range positions = job.lookup.positions_of({bags.begin + bag, bags.begin + bag + 1});
      const Range ids{max(id_at(positions.begin), items.begin - bag), min(id_at(positions.end), items.end - bag)};
      write_bags(static_cast<std::int32_t>(bags.begin + bag), bag == first + lane_index() ? ids : Range{});
      more = __all_sync(all_lanes, ids.end + bag < items.end) != 0;
    }
  }

 private:
  struct BagTerm {
    std::int64_t place;
    float scale;
  };

  TBE_DETAIL_DEVICE std::int64_t id_at(std::int64_t offset) const {
    const std::uint64_t id = static_cast<std::uint64_t>(offset) - static_cast<std::uint64_t>(first_position);
    return static_cast<std::int64_t>(min<std::uint64_t>(id, id_count));
  }

  /// In a sequence each id has a place of its own, this far from that of the id before.
  TBE_DETAIL_DEVICE std::int64_t place_step() const { return job.tables.tables[info.table].dim; }

  /// Where ids have their own places, it has the place of id 0.
  TBE_DETAIL_DEVICE BagTerm term_of(std::int32_t bag) const {
    Bags packed = job.lookup.bags;
    packed.row_stride = std::int64_t{1} << job.format.column_bits;
    const std::int64_t place = packed.element_of(bag, feature, info.columns);
    if (policy.is_padded()) return {place - id_at(job.lookup.offsets[bag]) * place_step(), 1.0F};
    return {place, scales<Pooling> && !policy.is_max() ? job.scratch.bag_scales[bag] : 1.0F};
  }

  /// Each lane brings a bag. The lanes then take the ids in turn, and count the bags that start at or before theirs.
  TBE_DETAIL_DEVICE void write_bags(std::int32_t bag, Range ids) {
    __shared__ BagTerm all_terms[most_block_threads];
    BagTerm* terms = all_terms + warp_in_block() * warp_size;
    const bool filled = ids.size() > 0;
    const unsigned filled_lanes = __ballot_sync(all_lanes, filled);
    if (filled_lanes == 0) return;
    __syncwarp();
    if (pools<Pooling> && filled) terms[__popc(filled_lanes & lanes_before())] = term_of(bag);
    __syncwarp();

    const auto own_begin = static_cast<unsigned>(ids.begin);
    const unsigned end = __shfl_sync(all_lanes, static_cast<unsigned>(ids.end), 31 - __clz(filled_lanes));
    int started = 0;
#pragma unroll 1
    for (unsigned round = __shfl_sync(all_lanes, own_begin, __ffs(filled_lanes) - 1); round < end; round += warp_size) {
      const unsigned id = round + lane_index();
      BagTerm term{first_position + id, 1.0F};
      if constexpr (pools<Pooling>) {
        const unsigned starts = bits_of_lanes(filled && own_begin - round < warp_size ? 1U << (own_begin - round) : 0);
        term = terms[started + __popc(starts << (warp_size - 1 - lane_index())) - 1];
        started += __popc(starts);
      }
      if (policy.is_padded()) term.place += id * place_step();
      if (id < end) write_entry(id, term);
    }
  }

  TBE_DETAIL_DEVICE void write_entry(unsigned id, const BagTerm& term) {
    const Lookup<index_t>& lookup = job.lookup;
    const std::int64_t position = first_position + id;
    const float weight = lookup.weights == nullptr || policy.selects() ? 1.0F : lookup.weights[position];
    const Resolved found = info.ids.resolve(lookup.ids[position]);
    findings.note(found, position);
    const float scale = term.scale * weight;
    job.write(first_entry + id, first_key + (found.present ? static_cast<std::uint32_t>(found.row) : info.ids.rows),
              {term.place, scale, policy.is_max() ? static_cast<std::uint32_t>(position) : TermArrays::no_position});
    if (job.scaled && TBE_DETAIL_UNLIKELY(!is_finite(scale) && found.present)) job.plan.summary->bad_weights = 1;
  }
};

/// A warp writes the entries of one of `parts` equal parts of these features' items. The grid checks all offsets.
template <class Pooling, class index_t>
TBE_DETAIL_DEVICE void write_part(const BatchPlanning<index_t>& job, int first, int last, unsigned part,
                                  unsigned parts) {
  const Range items = Range{job.items_before(first), job.items_before(last)}.share(part, parts);
  Findings findings;
  const auto ends_later = [&](unsigned own) { return job.items_before(static_cast<int>(own) + 1) > items.begin; };
  auto feature = static_cast<int>(warp_first_where(first, last, ends_later));
  for (; feature < last && items.size() > 0 && job.items_before(feature) < items.end; ++feature) {
    const std::int64_t before = job.items_before(feature);
    EntryWriter<index_t, Pooling>{job, findings, feature}.write({items.begin - before, items.end - before});
  }
  for_each_thread(job.lookup.bags.count, [&](std::int32_t bag) { findings.positions_of(job.lookup, bag); });
  if constexpr (pads<Pooling>) check_lengths(job.lookup, &job.plan.summary->faults);
  report(findings, job.lookup, &job.tables.faults->skipped.backward, &job.plan.summary->faults);
}

template <class index_t, class Pooling>
TBE_DETAIL_KERNEL void write_entries(const TBE_DETAIL_IN_PLACE BatchPlanning<index_t> job) {
  write_part<Pooling>(job, 0, job.tables.feature_count, warp_index(), warp_count());
  job.for_each_spare([&](unsigned entry) { job.write_unused(entry); });
}

/// The rest of a small batch's plan in one launch, with a block for each table.
template <class index_t, class Pooling>
TBE_DETAIL_KERNEL void __launch_bounds__(block_sort_threads, 1)
    plan_tables(const TBE_DETAIL_IN_PLACE BatchPlanning<index_t> job) {
  const auto table = static_cast<int>(blockIdx.x);
  const TableInfo& info = job.tables.tables[table];
  const int end_feature = info.first_feature + info.feature_count;
  write_part<Pooling>(job, info.first_feature, end_feature, warp_in_block(), block_sort_threads / warp_size);
  job.for_each_spare([&](unsigned entry) { job.plan.lengths[entry] = 0; });
  const unsigned begin = job.scratch.feature_starts[info.first_feature].entry;
  const unsigned end = job.scratch.feature_starts[end_feature].entry;
  if (begin == end) return;
  __syncthreads();
  sort_pairs_in_block(job.sort, begin, end, key_word_bits - __clz(static_cast<int>(info.resolver.ids.rows | 1)));
  __syncthreads();
  RunLister{job, begin, end, table, table}.list(threadIdx.x, block_sort_threads);
}

template <class index_t, class Pooling, class Tuning>
Status run(const Layout& layout, const calls::Plan<index_t, Pooling>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Plan{});
  const Capacity& sizes = call.header.capacity;
  const bool is_small = max(sizes.indices, sizes.bags) <= min(Tuning::Plan::small_batch, largest_block_sort);
  PlanMemory memory{Arena(call.storage), Arena(call.scratch)};
  const CopyArrays copy = call.copy != nullptr ? *call.copy : CopyArrays{};
  const BatchPlanning<index_t> job{{layout, call.lookup.tables, call.header, memory, is_small}, call.lookup, copy};
  TBE_DETAIL_TRY(memory.check());

  const std::int64_t threads = max(job.copy.threads, scales<Pooling> ? sizes.bags : 0);
  TBE_DETAIL_TRY(queue.launch_threads(start_plan<index_t, Pooling>, threads, job));
  if (is_small)
    return queue.with_threads(block_sort_threads).launch(plan_tables<index_t, Pooling>, layout.table_count(), job);
  const auto warps = divide_up<std::int64_t>(sizes.indices + sizes.bags, Tuning::Plan::items_per_warp);
  TBE_DETAIL_TRY(queue.launch_warps(write_entries<index_t, Pooling>, warps, job));
  return sort_and_list(job, queue);
}

TBE_CUDA_NAMESPACE_END
