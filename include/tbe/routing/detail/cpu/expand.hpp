// Expanding a deduplicated batch's rows, and summing their gradients.
#pragma once

#include "lengths.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// False if an inverse index is bad.
template <class index_t, class value_t>
bool expand_samples(const ExpandCall<index_t, value_t> call, Range samples) {
  // Few enough rows that their lines stay in the cache until the next feature completes them.
  constexpr std::int64_t tile = 8;
  bool any_bad = false;
  for (; samples.size() > 0; samples.begin += tile) {
    for (int feature = 0; feature < call.inverse.features; ++feature) {
      const DistinctBlock block = call.inverse.blocks[feature];
      const std::size_t bytes = static_cast<std::size_t>(block.dim) * sizeof(value_t);
      for (std::int64_t sample = samples.begin; sample < min(samples.end, samples.begin + tile); ++sample) {
        const std::int64_t bag = call.inverse.of(feature)[sample];
        value_t* to = call.full.row(sample) + block.column;
        if (TBE_DETAIL_LIKELY(block.has_bag(bag))) {
          std::memcpy(to, call.distinct + block.first_element + bag * block.dim, bytes);
        } else {
          std::memset(to, 0, bytes);
          any_bad |= block.is_bad(bag);
        }
      }
    }
  }
  return !any_bad;
}

template <class index_t, class value_t, class Tuning>
Status run(const ExpandCall<index_t, value_t>& call, const Context<Tuning>& context) {
  const std::int64_t bytes = call.full.rows * call.full.cols * std::int64_t{sizeof(value_t)};
  const auto expand = [&](Range samples) { return expand_samples(call, samples); };
  return all_shares(context.team, {0, call.full.rows}, bytes, expand) ? Status{} : first_routing_fault(call.inverse);
}

/// One feature's samples, grouped by their distinct bag.
struct SampleRuns {
  std::uint32_t* samples;
  std::uint32_t* ends;

  template <class Call>
  SampleRuns(const Call& call, std::int64_t feature)
      : samples(call.scratch.sort.sorted_positions + feature * call.inverse.samples),
        ends(call.scratch.run_ends + call.inverse.blocks[feature].first_bag) {}

  std::uint32_t start_of(std::int64_t bag) const { return bag == 0 ? 0 : ends[bag - 1]; }

  /// A counting sort. False if an inverse index is bad.
  template <class index_t>
  bool sort(const DistinctBlock block, Span<const index_t> inverse) const {
    bool any_bad = false;
    std::fill_n(ends, block.bags, 0);
    for (const index_t bag : inverse) {
      if (block.has_bag(bag)) ++ends[bag];
      any_bad |= block.is_bad(bag);
    }
    std::uint32_t start = 0;
    for (std::uint32_t& count : Span(ends, block.bags)) start += std::exchange(count, start);
    for (std::uint32_t sample = 0; sample < inverse.size(); ++sample)
      if (block.has_bag(inverse[sample])) samples[ends[inverse[sample]]++] = sample;
    return !any_bad;
  }
};

/// Sums up to `most_columns` columns for some distinct bags.
template <class grad_t, class out_t>
struct SumSamples {
  static constexpr int most_columns = 512;

  SampleRuns runs;
  Range bags;
  MatrixView<const grad_t> gradient;
  MatrixView<out_t> sums;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& width) const {
    constexpr std::uint32_t rows_ahead = 12;
    alignas(cache_line) float scratch[most_columns];
    Row<RowWidth> sum(width, scratch);
    const std::uint32_t last = runs.start_of(bags.end) - 1;
    std::uint32_t entry = runs.start_of(bags.begin);
    for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
      sum.clear();
      for (const std::uint32_t end = runs.ends[bag]; entry < end; ++entry) {
        const Prefetch<grad_t> next(gradient.data, runs.samples[min(entry + rows_ahead, last)], gradient.stride);
        sum.add(gradient.row(runs.samples[entry]), Unscaled{}, next);
      }
      sum.write(sums.row(bag));
    }
  }
};

template <class index_t, class grad_t, class out_t, class Tuning>
Status run(const ExpandBackwardCall<index_t, grad_t, out_t>& call, const Context<Tuning>& context) {
  using Kernel = SumSamples<grad_t, out_t>;
  const Inverse<index_t>& inverse = call.inverse;
  const std::int64_t bytes = (call.full.rows * call.full.cols + size_of(call.distinct)) * std::int64_t{sizeof(float)};
  const Team team = context.team.for_bytes(bytes);
  const bool fine = all_tasks(team, inverse.features, [&](std::int64_t feature) {
    return SampleRuns(call, feature).sort(inverse.blocks[feature], Span(inverse.of(feature), inverse.samples));
  });
  const auto parts = divide_up<std::int64_t>(team.tasks_for(bytes), max(inverse.features, 1));
  team.run(inverse.features * parts, [&](std::int64_t task, Worker& /*worker*/) {
    const DistinctBlock block = inverse.blocks[task / parts];
    const SampleRuns runs(call, task / parts);
    const auto rows_before = [&](std::int64_t bag) { return runs.start_of(bag) + bag; };
    const Range bags = share_by_cost(block.bags, task % parts, parts, rows_before);
    for (int column = 0; column < block.dim && bags.size() > 0; column += Kernel::most_columns) {
      const int columns = min(block.dim - column, Kernel::most_columns);
      const grad_t* first = inverse.samples == 0 ? nullptr : call.full.data + block.column + column;
      const MatrixView<const grad_t> gradient{first, inverse.samples, columns, call.full.stride};
      const MatrixView<out_t> sums{call.distinct.data() + block.first_element + column, block.bags, columns, block.dim};
      context.template run<AnyWidth>(Kernel{runs, bags, gradient, sums}, columns);
    }
  });
  return fine ? Status{} : first_routing_fault(inverse);
}

TBE_CPU_NAMESPACE_END
