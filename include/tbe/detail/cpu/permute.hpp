// Copying and summing column blocks.
#pragma once

#include "../../core/pooled_permutation.hpp"
#include "dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <int size>
TBE_DETAIL_INLINE void copy_unit(std::byte* to, const std::byte* from) {
  typename NativeVector<char, size>::type unit;
  std::memcpy(&unit, from, size);
  std::memcpy(to, &unit, size);
}

/// Copies an even number of bytes, fewer than twice `size`, as two units that may overlap.
template <int size>
TBE_DETAIL_INLINE void copy_few(std::byte* to, const std::byte* from, std::ptrdiff_t bytes) {
  if (bytes >= size) {
    copy_unit<size>(to, from);
    copy_unit<size>(to + bytes - size, from + bytes - size);
  } else if constexpr (size > 2) {
    copy_few<size / 2>(to, from, bytes);
  }
}

/// The unit of a write past the caches. It is the alignment that allocators give.
inline constexpr int streamed_unit = 16;

TBE_DETAIL_INLINE void stream_unit(std::byte* to, const std::byte* from) {
#if TBE_DETAIL_X86
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  copy_unit<streamed_unit>(to, from);
#endif
}

template <class From, class To, bool streaming>
struct SumBlocks {
  using T = Stored<To>;

  PermuteCall<From, To> call;
  Span<const BlockSum> sums;
  const BlockPlace* terms;
  Range rows;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& /*width*/) const {
    using Set = typename RowWidth::Set;
    const bool one_to_one = call.sources.size() == 1 && call.targets.size() == 1;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t next_row = min(row + 1, rows.end - 1);
      if (one_to_one) {
        // Looking these up for each block would take a quarter of the time of a copy within the caches.
        T* to = call.target({}, row);
        const T* from = call.source({}, row);
        const T* next = call.source({}, next_row);
        for (const BlockSum& sum : sums) {
          if (TBE_DETAIL_UNLIKELY(sum.term_count != 1)) continue;
          copy<Set>(to + sum.target.column, from + terms[sum.first_term].column, sum.width, next + sum.ahead.column);
        }
      } else {
        for (const BlockSum& sum : sums) {
          if (TBE_DETAIL_UNLIKELY(sum.term_count != 1)) continue;
          copy<Set>(call.target(sum.target, row), call.source(terms[sum.first_term], row), sum.width,
                    call.source(sum.ahead, next_row));
        }
      }
      if (streaming || call.blocks.only_copies) continue;
      for (const BlockSum& sum : sums)
        if (sum.term_count != 1) add<Set>(sum, row, next_row);
    }
    if constexpr (streaming) Set::end_streaming();
  }

  /// Not memcpy, whose call costs as much as a block does.
  template <class Set>
  TBE_DETAIL_INLINE static void copy(T* target, const T* source, int width, const T* ahead) {
    auto* to = reinterpret_cast<std::byte*>(target);
    const auto* from = reinterpret_cast<const std::byte*>(source);
    const std::ptrdiff_t bytes = width * std::ptrdiff_t{sizeof(T)};
    const Prefetch next(ahead, 0, 0);
    constexpr int unit = streaming ? streamed_unit : Set::lanes * int{sizeof(float)};
    const auto move = [&](std::ptrdiff_t at) TBE_DETAIL_INLINE_LAMBDA {
      streaming ? stream_unit(to + at, from + at) : copy_unit<unit>(to + at, from + at);
    };
    const auto move_line = [&](std::ptrdiff_t at) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch_byte(static_cast<std::uintptr_t>(at));
      move(at);
      if constexpr (unit < cache_line) move(at + unit);
      if constexpr (unit < cache_line / 2) move(at + 2 * unit), move(at + 3 * unit);
    };
    std::ptrdiff_t done = 0;
    for (; done + 2 * cache_line <= bytes; done += 2 * cache_line) move_line(done), move_line(done + cache_line);
    if (done == bytes) return;
    if (done + cache_line <= bytes) move_line(std::exchange(done, done + cache_line));
    next.prefetch_byte(static_cast<std::uintptr_t>(done));
    for (; done + unit <= bytes; done += unit) move(done);
    if (!streaming && done != bytes) copy_few<unit / 2>(to + done, from + done, bytes - done);
  }

  template <class Set>
  TBE_DETAIL_KERNEL_PART void add(const BlockSum& sum, std::int64_t row, std::int64_t next_row) const {
    T* to = call.target(sum.target, row);
    if (sum.term_count == 0) return static_cast<void>(std::fill_n(to, sum.width, T{}));
    const Span own(terms + sum.first_term, sum.term_count);
    for (const BlockPlace term : own) Prefetch(call.source(term, next_row), 0, 0).prefetch_all(sum.width);
    const auto total_at = [&](int column, auto read) TBE_DETAIL_INLINE_LAMBDA {
      auto total = read(call.source(own[0], row) + column);
      for (int term = 1; term < sum.term_count; ++term) total += read(call.source(own[term], row) + column);
      return total;
    };
    if (sum.width < Set::lanes) {
      for (int column = 0; column < sum.width; ++column)
        to[column] = static_cast<T>(total_at(column, [](const T* from) -> float { return *from; }));
      return;
    }
    for (int next = 0; next < sum.width; next += Set::lanes) {
      const int column = min(next, sum.width - Set::lanes);  // The last vector ends where the block does.
      store(to + column,
            total_at(column, [](const T* from) TBE_DETAIL_INLINE_LAMBDA { return load<Set>(from, Whole{}); }), Whole{});
    }
  }
};

/// Whether every block is a copy in whole streamed units. A cache line written in both ways would be very slow.
template <class From, class To>
bool can_stream(const PermuteCall<From, To>& call) {
  return call.blocks.only_copies &&
         std::all_of(call.blocks.sums.begin(), call.blocks.sums.end(), [&](const BlockSum& sum) {
           const auto elements = static_cast<std::uintptr_t>(call.targets[sum.target.matrix].stride | sum.width);
           const auto address = reinterpret_cast<std::uintptr_t>(call.target(sum.target, 0));
           return (address | elements * sizeof(To)) % streamed_unit == 0;
         });
}

template <class From, class To, class Tuning>
Status run(const PermuteCall<From, To>& call, const Context<Tuning>& context) {
  const Span sums(call.blocks.sums);
  const std::int64_t bytes = call.rows * call.blocks.total_width * std::int64_t{sizeof(To)};
  // Twice a lookup's threshold, since here no tables compete for the caches.
  const bool streaming = bytes / 2 >= Tuning::streaming_bytes && can_stream(call);
  // With few rows, as in a variable batch, the blocks are shared out too.
  const std::int64_t tasks = context.team.tasks_for(bytes);
  const std::int64_t row_parts = min(tasks, call.rows);
  const std::int64_t sum_parts = min(tasks / row_parts, size_of(sums));
  context.team.run(row_parts * sum_parts, [&](std::int64_t task, Worker& /*worker*/) {
    const Range rows = Range{0, call.rows}.share(task / sum_parts, row_parts);
    const Range part = Range{0, size_of(sums)}.share(task % sum_parts, sum_parts);
    const Span own(sums.data() + part.begin, part.size());
    const BlockPlace* terms = call.blocks.terms.data();
    constexpr int any_width = 64;  // The kernel takes only the instruction set from it.
    if (streaming) return context.template run<AnyWidth>(SumBlocks<From, To, true>{call, own, terms, rows}, any_width);
    context.template run<AnyWidth>(SumBlocks<From, To, false>{call, own, terms, rows}, any_width);
  });
  return {};
}

TBE_CPU_NAMESPACE_END
