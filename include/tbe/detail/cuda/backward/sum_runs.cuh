// Sums the gradient over entries of a plan, in their order.
#pragma once

#include "../../kernels/step.hpp"
#include "lane_columns.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// One row of a table and its entries.
struct alignas(16) Run {
  std::int32_t table;
  std::uint32_t row;
  std::int32_t begin;
  std::int32_t length;
};

/// The first term of a sum: a row and its factor.
template <class T>
struct FirstTerm {
  const T* row;
  float scale;
};

/// A run with its first term, which for most runs is the only one.
template <class grad_t>
struct ListedRun : Run {
  FirstTerm<grad_t> first;
};

/// Calls `body(i)` for each i below both `most` and `count`, which is at least 1.
template <int most, int i = 0, class Body>
TBE_DETAIL_DEVICE void unrolled_up_to(int count, Body body) {
  body(i);
  if constexpr (i + 1 < most) {
    if (i + 1 < count) unrolled_up_to<most, i + 1>(count, body);
  }
}

/// The sum of the terms from `begin` to `end`, in order. There must be one; see GradientTerms.
///
/// The first row is requested outside the loop. A loop's addresses come from loads, and ptxas makes a wait for those a
/// wait for the caller's as well, so a run of one would take two trips to memory.
template <class Form, class Terms>
TBE_DETAIL_DEVICE LaneFloats<Form> sum_terms(const Terms& terms, FirstTerm<typename Terms::Element> first,
                                             std::int32_t begin, std::int32_t end, Share share) {
  using Loaded = LaneChunks<typename Terms::Element, Form>;
  constexpr int in_flight = Form::terms_in_flight;
  LaneFloats<Form> total{};
  const auto add = [&](const Loaded& row, float scale, std::int32_t entry) {
    LaneFloats<Form> values = row.widened();
    terms.alter(values, entry, share);
    unrolled<Form::columns>([&](int k) { total[k] = fmaf(scale, values[k], total[k]); });
  };
  // What is not loaded is still set, since ptxas would otherwise keep its registers for the whole kernel.
  std::uint32_t places[in_flight] = {};
  // A round's places arrive with the rows before them.
  const auto request_places = [&](int left) {
    if (left > 0) unrolled<in_flight>([&](int i) { places[i] = terms.place(end - max(left - i, 1)); });
  };

  const Loaded first_row = Loaded::load(first.row, share);
  request_places(end - begin - 1);
  add(first_row, first.scale, begin);
#pragma unroll 1
  for (int left = end - begin - 1; left > 0; left -= in_flight) {
    Loaded loaded[in_flight] = {};
    float scales[in_flight] = {};
    unrolled_up_to<in_flight>(left, [&](int i) {
      loaded[i] = Loaded::load(terms.row(end - left + i, places[i]), share);
      scales[i] = terms.scale(end - left + i);
    });
    request_places(left - in_flight);
    unrolled_up_to<in_flight>(left, [&](int i) { add(loaded[i], scales[i], end - left + i); });
  }
  return total;
}

/// The rows of the gradient that a plan's entries name.
template <class grad_t>
struct GradientTerms {
  using Element = grad_t;

  const grad_t* gradient;
  std::uint32_t stride;
  int column_bits;
  TermArrays arrays;  // Null where the plan has none.
  Winners winners;
  GradientRule rule{};

  TBE_DETAIL_DEVICE std::uint32_t place(std::int32_t entry) const { return __ldg(arrays.places + entry); }

  TBE_DETAIL_DEVICE const grad_t* row(std::int32_t entry, std::uint32_t place) const {
    const std::uint32_t high = arrays.high_places == nullptr ? 0 : __ldg(arrays.high_places + entry);
    const std::uint32_t number = __funnelshift_r(place, high, column_bits);
    return gradient + (std::uint64_t{number} * stride + (place & ((1U << column_bits) - 1)));
  }

  TBE_DETAIL_DEVICE float scale(std::int32_t entry) const {
    return arrays.scales == nullptr ? 1.0F : __ldg(arrays.scales + entry);
  }

  TBE_DETAIL_DEVICE FirstTerm<grad_t> first(std::int32_t entry) const {
    return {row(entry, place(entry)), scale(entry)};
  }

  template <class Form>
  TBE_DETAIL_DEVICE void alter(LaneFloats<Form>& values, std::int32_t entry, Share share) const {
    if (TBE_DETAIL_LIKELY(!rule.changes_anything() && arrays.positions == nullptr)) return;
    if (arrays.positions != nullptr) keep_winners(values, __ldg(arrays.positions + entry), share);
    unrolled<Form::columns>([&](int k) { values[k] = rule(values[k]); });
  }

 private:
  template <class Form>
  TBE_DETAIL_DEVICE void keep_winners(LaneFloats<Form>& values, std::uint32_t position, Share share) const {
    if (position == TermArrays::no_position) return;
    // Worked out before the loop, what follows from these would take registers from every other pooling.
    share = {computed_once(share.column), computed_once(share.count)};
    const std::uint8_t* own = &winners.at(position, share.column);
    unrolled<Form::columns / Winners::columns>([&](int part) {
      const int first = part * Winners::columns;
      const int offset = first / Form::chunk * Form::spacing + first % Form::chunk;
      const unsigned won = offset < share.count ? __ldg(own + offset / Winners::columns) : 0;
      unrolled<Winners::columns>([&](int i) { values[first + i] = (won & 1U << i) != 0 ? values[first + i] : 0.0F; });
    });
  }
};

/// The sums of a long run's pieces of one level.
struct PieceTerms {
  using Element = float;

  PieceSums sums;
  std::int32_t run_begin;
  int level;

  TBE_DETAIL_DEVICE static std::uint32_t place(std::int32_t /*piece*/) { return 0; }
  TBE_DETAIL_DEVICE const float* row(std::int32_t piece, std::uint32_t /*place*/) const {
    return sums.of(run_begin, level, piece);
  }
  TBE_DETAIL_DEVICE static float scale(std::int32_t /*piece*/) { return 1; }
  TBE_DETAIL_DEVICE FirstTerm<float> first(std::int32_t piece) const { return {row(piece, 0), 1}; }
  template <class Values>
  TBE_DETAIL_DEVICE static void alter(Values& /*values*/, std::int32_t /*piece*/, Share /*share*/) {}
};

template <class grad_t>
struct RunSums {
  GradientTerms<grad_t> terms;
  PieceSums piece_sums;

  template <class Form>
  TBE_DETAIL_DEVICE LaneFloats<Form> of_run(const ListedRun<grad_t>& run, Share share) const {
    if (TBE_DETAIL_LIKELY(run.length < Pieces::terms))
      return sum_terms<Form>(terms, run.first, run.begin, run.begin + run.length, share);
    const PieceTerms last{piece_sums, run.begin, (31 - __clz(run.length)) / Pieces::term_bits - 1};
    return sum_terms<Form>(last, last.first(0), 0, Pieces::count(run.length, last.level), share);
  }
};

TBE_CUDA_NAMESPACE_END
