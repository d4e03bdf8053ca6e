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

/// A run with its first place, which for most runs is the only one: that row's load then waits for no other.
struct ListedRun : Run {
  std::uint32_t first_place;
};

/// Calls `body(i)` for each i below both `most` and `count`, which is at least 1.
template <int most, int i = 0, class Body>
TBE_DETAIL_DEVICE void unrolled_up_to(int count, Body body) {
  body(i);
  if constexpr (i + 1 < most) {
    if (i + 1 < count) unrolled_up_to<most, i + 1>(count, body);
  }
}

/// Adds the terms from `begin` to `end` to `total`, in order. There must be one, and `first_place` is its place. A term
/// is a row times a scale; see GradientTerms.
template <class Form, class Terms>
TBE_DETAIL_DEVICE void add_terms(const Terms& terms, std::uint32_t first_place, std::int32_t begin, std::int32_t end,
                                 Share share, LaneFloats<Form>& total) {
  using Loaded = LaneChunks<typename Terms::Element, Form>;
  constexpr int in_flight = Form::terms_in_flight;
  constexpr int columns = Form::chunk * Form::chunks;
  // What is not loaded is still set, since ptxas would otherwise keep its registers for the whole kernel.
  std::uint32_t places[in_flight] = {first_place};
  int left = end - begin;
  if (left > 1) unrolled<in_flight - 1>([&](int i) { places[i + 1] = terms.place(end - max(left - 1 - i, 1)); });
#pragma unroll 1
  do {
    Loaded loaded[in_flight] = {};
    float scales[in_flight] = {};
    unrolled_up_to<in_flight>(left, [&](int i) {
      loaded[i] = Loaded::load(terms.row(end - left + i, places[i]), share);
      scales[i] = terms.scale(end - left + i);
    });
    // The next round's places arrive with this round's rows.
    if (left > in_flight)
      unrolled<in_flight>([&](int i) { places[i] = terms.place(end - max(left - in_flight - i, 1)); });
    unrolled_up_to<in_flight>(left, [&](int i) {
      LaneFloats<Form> values = loaded[i].widened();
      if (TBE_DETAIL_UNLIKELY(terms.rule.changes_anything()))
        unrolled<columns>([&](int k) { values[k] = terms.rule(values[k]); });
      unrolled<columns>([&](int k) { total[k] = fmaf(scales[i], values[k], total[k]); });
    });
    left -= in_flight;
  } while (left > 0);
}

/// The rows of the gradient that a plan's entries name.
template <class grad_t>
struct GradientTerms {
  using Element = grad_t;

  const grad_t* gradient;
  std::uint32_t stride;
  int column_bits;
  const std::uint32_t* places;
  const std::uint32_t* high_places;  // Null unless the places are wide.
  const std::uint32_t* scales;       // Null unless the plan is scaled.
  GradientRule rule;

  TBE_DETAIL_DEVICE std::uint32_t place(std::int32_t entry) const { return __ldg(places + entry); }

  TBE_DETAIL_DEVICE const grad_t* row(std::int32_t entry, std::uint32_t place) const {
    const std::uint32_t high = high_places == nullptr ? 0 : __ldg(high_places + entry);
    const std::uint32_t number = __funnelshift_r(place, high, column_bits);
    return gradient + (std::uint64_t{number} * stride + (place & ((1U << column_bits) - 1)));
  }

  TBE_DETAIL_DEVICE float scale(std::int32_t entry) const {
    return scales == nullptr ? 1.0F : __uint_as_float(__ldg(scales + entry));
  }
};

/// The sums of a long run's pieces.
struct PieceTerms {
  using Element = float;

  Pieces pieces;
  const float* sums;
  GradientRule rule;

  TBE_DETAIL_DEVICE static std::uint32_t place(std::int32_t /*piece*/) { return 0; }
  TBE_DETAIL_DEVICE const float* row(std::int32_t piece, std::uint32_t /*place*/) const {
    return sums + Pieces::slot(pieces.begin(piece));
  }
  TBE_DETAIL_DEVICE static float scale(std::int32_t /*piece*/) { return 1; }
};

template <class grad_t>
struct RunSums {
  GradientTerms<grad_t> terms;
  const float* piece_sums;

  template <class Form>
  TBE_DETAIL_DEVICE LaneFloats<Form> of_run(const ListedRun& run, int dim, Share share) const {
    LaneFloats<Form> total{};
    const std::int32_t end = run.begin + run.length;
    std::int32_t begin = run.begin;
    std::uint32_t first_place = run.first_place;
    const std::int32_t shortest = Pieces::shortest(least_piece, dim);
    if (TBE_DETAIL_UNLIKELY(run.length >= 2 * shortest)) {
      const Pieces pieces(run.begin, run.length, shortest);
      add_terms(PieceTerms{pieces, piece_sums, {}}, 0, 0, pieces.count, share, total);
      begin = pieces.end();
      if (begin == end) return total;
      first_place = terms.place(begin);
    }
    add_terms(terms, first_place, begin, end, share, total);
    return total;
  }
};

TBE_CUDA_NAMESPACE_END
