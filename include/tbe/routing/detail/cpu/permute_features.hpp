// Reordering features. Each is one run of lengths and one of indices, so it is all block copies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "../../../detail/cpu/abi.hpp"
#include "../../../detail/cpu/dispatch.hpp"
#include "../calls.hpp"
#include "faults.hpp"
#include "lengths.hpp"

TBE_CPU_NAMESPACE_BEGIN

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
  const std::int64_t tasks = team.tasks_for(size_of(call.input.lengths) * std::int64_t{sizeof(length_t)});
  const bool fine = all_tasks(team, tasks, [&](std::int64_t task) {
    const Range own = Range{0, call.input_features}.share(task, tasks);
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
