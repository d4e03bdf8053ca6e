// Between lengths and offsets, and reordering the features that they describe.
#pragma once

#include "../../../detail/cpu/dispatch.hpp"
#include "../calls.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Routing kernels only notice that something is wrong; this plain scan then finds the first fault.
template <class Checks>
TBE_DETAIL_COLD Status first_routing_fault(const Checks& checks) {
  for (std::int64_t place = 0; place < checks.places(); ++place)
    if (const Fault fault = checks.fault_at(place); fault.code != Code::ok) return Status(fault);
  return {};
}

/// Writes the end of each of `bags`, given the start of the first. False if a length is negative or an end does not
/// fit: the first sum to overflow turns negative, so the sign bits tell both.
template <class length_t, class offset_t>
bool write_ends(const LengthSum<length_t, offset_t>& sum, Range bags, std::uint64_t start) {
  const length_t* lengths = sum.lengths.data();
  offset_t* ends = sum.offsets + 1;
  std::int64_t signs = 0;
  const auto one_by_one = [&](std::int64_t until) {
    for (; bags.begin < until; ++bags.begin) {
      const std::int64_t length = lengths[bags.begin];
      start += static_cast<std::uint64_t>(length);
      ends[bags.begin] = static_cast<offset_t>(start);
      signs |= length | static_cast<offset_t>(start);
      if constexpr (sizeof(length_t) > sizeof(offset_t)) signs |= length > largest_of<offset_t> ? -1 : 0;
    }
  };
  if constexpr (sizeof(length_t) == sizeof(offset_t)) {
    // Each end is the one a vector earlier plus a window of lengths, so that no lane waits for its neighbour.
    constexpr int lanes = 16 / sizeof(offset_t);
    using Lanes = typename NativeVector<std::make_unsigned_t<offset_t>, lanes>::type;
    if (bags.size() >= 2 * lanes) {
      one_by_one(bags.begin + lanes);
      auto latest = load_unaligned<Lanes>(ends + bags.begin - lanes);
      Lanes lane_signs{};
      for (; bags.size() >= lanes; bags.begin += lanes) {
        const auto own = load_unaligned<Lanes>(lengths + bags.begin);
        Lanes window = own;
        for (int back = 1; back < lanes; ++back) window += load_unaligned<Lanes>(lengths + bags.begin - back);
        latest += window;
        lane_signs |= own | latest;
        std::memcpy(ends + bags.begin, &latest, sizeof latest);
      }
      for (int lane = 0; lane < lanes; ++lane) signs |= static_cast<offset_t>(lane_signs[lane]);
      start = static_cast<std::uint64_t>(ends[bags.begin - 1]);
    }
  }
  one_by_one(bags.end);
  return signs >= 0;
}

template <class length_t, class offset_t>
Status write_offsets(const LengthSum<length_t, offset_t>& sum, const Team& team) {
  constexpr std::int64_t most_tasks = 256;
  const Range bags{0, sum.places()};
  const std::int64_t tasks = min(most_tasks, team.tasks_for(bags.size() * std::int64_t{sizeof(offset_t)}));
  std::uint64_t starts[most_tasks];
  starts[0] = 0;
  team.run(tasks - 1, [&](std::int64_t task, Worker& /*worker*/) {
    const Range own = bags.share(task, tasks);
    std::uint64_t total = 0;
    for (std::int64_t bag = own.begin; bag < own.end; ++bag) total += static_cast<std::uint64_t>(sum.lengths[bag]);
    starts[task + 1] = total;
  });
  std::partial_sum(starts, starts + tasks, starts);
  sum.offsets[0] = 0;
  const bool fine =
      all_tasks(team, tasks, [&](std::int64_t task) { return write_ends(sum, bags.share(task, tasks), starts[task]); });
  return fine && sum.offsets[bags.end] <= sum.limit ? Status{} : first_routing_fault(sum);
}

template <class length_t, class offset_t, class Tuning>
Status run(const LengthsToOffsetsCall<length_t, offset_t>& call, const Context<Tuning>& context) {
  return write_offsets(call.sum, context.team);
}

template <class offset_t, class length_t>
TBE_DETAIL_INLINE bool write_lengths(const OffsetsToLengthsCall<offset_t, length_t> call, Range bags) {
  using Unsigned = std::make_unsigned_t<offset_t>;
  auto offset_bits = static_cast<Unsigned>(call.offsets[bags.end]);
  Unsigned length_bits = 0;
  for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const auto begin = static_cast<Unsigned>(call.offsets[bag]);
    const Unsigned length = static_cast<Unsigned>(call.offsets[bag + 1]) - begin;
    call.lengths[bag] = static_cast<length_t>(length);
    offset_bits |= begin;
    length_bits |= length;
  }
  return offset_bits <= Unsigned{largest_of<offset_t>} &&
         length_bits <= Unsigned{min(largest_of<offset_t>, largest_of<length_t>)};
}

template <class offset_t, class length_t, class Tuning>
Status run(const OffsetsToLengthsCall<offset_t, length_t>& call, const Context<Tuning>& context) {
  const std::int64_t bytes = call.places() * std::int64_t{sizeof(offset_t)};
  const bool fine = all_shares(context.team, {0, call.places()}, bytes, [&](Range bags) {
    // As if for a wide row, so that the compiler vectorises the loop for the best instruction set.
    constexpr int wide = 64;
    const auto kernel = [&](const auto& /*width*/) TBE_DETAIL_INLINE_LAMBDA { return write_lengths(call, bags); };
    return context.template run<AnyWidth>(kernel, wide);
  });
  return fine ? Status{} : first_routing_fault(call);
}

/// Where each feature starts, in the input and in the output.
struct FeatureRuns {
  const std::int64_t* input_starts;
  const std::int64_t* output_starts;
  Span<const std::int32_t> sources;

  Range output() const { return {0, output_starts[sources.size()]}; }

  /// Fills this part of the output.
  template <class T>
  void copy(const T* from, T* to, Range part) const {
    std::int64_t feature = std::upper_bound(output_starts, output_starts + sources.size(), part.begin) - output_starts;
    for (--feature; part.size() > 0; ++feature) {
      const std::int64_t count = min(part.end, output_starts[feature + 1]) - part.begin;
      std::copy_n(from + input_starts[sources[feature]] + (part.begin - output_starts[feature]), count,
                  to + part.begin);
      part.begin += count;
    }
  }
};

/// Fills `input_starts`. False if the lengths are bad.
template <class index_t, class length_t>
bool find_feature_starts(const PermuteFeaturesCall<index_t, length_t>& call, const Team& team) {
  using Unsigned = std::make_unsigned_t<length_t>;
  const ReorderScratch& scratch = call.scratch;
  const std::int64_t bytes = size_of(call.input.lengths) * std::int64_t{sizeof(length_t)};
  const bool fine = all_shares(team, {0, call.input_features}, bytes, [&](Range own) {
    Unsigned bits = 0;
    for (std::int64_t feature = own.begin; feature < own.end; ++feature) {
      const Range bags{scratch.input_bag_starts[feature], scratch.input_bag_starts[feature + 1]};
      std::uint64_t total = 0;
      for (const length_t length : Span(call.input.lengths.data() + bags.begin, bags.size())) {
        total += static_cast<Unsigned>(length);
        bits |= static_cast<Unsigned>(length);
      }
      scratch.input_starts[feature + 1] = static_cast<std::int64_t>(total);
    }
    return bits <= Unsigned{limits::indices};
  });
  if (!fine) return false;
  scratch.input_starts[0] = 0;
  std::partial_sum(scratch.input_starts, scratch.input_starts + call.input_features + 1, scratch.input_starts);
  return scratch.input_starts[call.input_features] <= size_of(call.input.indices);
}

template <class index_t, class length_t, class Tuning>
Status run(const PermuteFeaturesCall<index_t, length_t>& call, const Context<Tuning>& context) {
  const ReorderScratch& scratch = call.scratch;
  // Summing bag by bag finds which is bad.
  if (!find_feature_starts(call, context.team))
    return write_offsets(length_sum_of(call.input, scratch.offsets), context.team);

  scratch.output_starts[0] = 0;
  for (int feature = 0; feature < call.output_features; ++feature) {
    const std::int64_t* source = scratch.input_starts + scratch.sources[feature];
    scratch.output_starts[feature + 1] = scratch.output_starts[feature] + source[1] - source[0];
  }
  if (const Fault fault = call.fault_at(0); fault.code != Code::ok) return Status(fault);

  const Span<const std::int32_t> sources(scratch.sources, call.output_features);
  const FeatureRuns bags{scratch.input_bag_starts, scratch.output_bag_starts, sources};
  const FeatureRuns indices{scratch.input_starts, scratch.output_starts, sources};
  const std::int64_t tasks = context.team.tasks_for(bags.output().size() * std::int64_t{sizeof(length_t)} +
                                                    indices.output().size() * std::int64_t{sizeof(index_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range own = indices.output().share(task, tasks);
    bags.copy(call.input.lengths.data(), call.output.lengths.data(), bags.output().share(task, tasks));
    indices.copy(call.input.indices.data(), call.output.indices.data(), own);
    if (!call.input.weights.empty()) indices.copy(call.input.weights.data(), call.output.weights.data(), own);
  });
  return {};
}

TBE_CPU_NAMESPACE_END
