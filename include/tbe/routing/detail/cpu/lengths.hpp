// Between lengths and offsets.
#pragma once

#include <cstdint>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "../../../detail/cpu/abi.hpp"
#include "../../../detail/cpu/dispatch.hpp"
#include "../calls.hpp"
#include "faults.hpp"

TBE_CPU_NAMESPACE_BEGIN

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
    const auto load_lanes = [](const void* from) {
      Lanes values;
      std::memcpy(&values, from, sizeof values);
      return values;
    };
    if (bags.size() >= 2 * lanes) {
      one_by_one(bags.begin + lanes);
      Lanes latest = load_lanes(ends + bags.begin - lanes);
      Lanes lane_signs{};
      for (; bags.size() >= lanes; bags.begin += lanes) {
        const Lanes own = load_lanes(lengths + bags.begin);
        Lanes window = own;
        for (int back = 1; back < lanes; ++back) window += load_lanes(lengths + bags.begin - back);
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
  const Range bags{0, call.places()};
  const std::int64_t tasks = context.team.tasks_for(bags.size() * std::int64_t{sizeof(offset_t)});
  const bool fine = all_tasks(context.team, tasks, [&](std::int64_t task) {
    // As if for a wide row, so that the compiler vectorises the loop for the best instruction set.
    constexpr int wide = 64;
    return context.template run<AnyWidth>(
        [&](const auto& /*width*/) TBE_DETAIL_INLINE_LAMBDA { return write_lengths(call, bags.share(task, tasks)); },
        wide);
  });
  return fine ? Status{} : first_routing_fault(call);
}

TBE_CPU_NAMESPACE_END
