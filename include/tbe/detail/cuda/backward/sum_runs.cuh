// Sums the gradient over entries of a plan, in their order.
#pragma once

#include <cstdint>

#include "../../update/pieces.hpp"
#include "../../update/step.hpp"
#include "../chunk.cuh"
#include "workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// One row of a table and its entries.
struct alignas(16) Run {
  std::int32_t table;
  std::uint32_t row;
  std::int32_t begin;
  std::int32_t length;
};

/// A lane's columns of a row.
struct Share {
  int column;
  int count;  // The columns from there to the row's end, which may be more than a chunk, or none.
};

/// What an entry adds: a row of the gradient, times a factor.
template <class grad_t>
struct Term {
  const grad_t* row;
  float scale;
};

/// A run with its first two terms, which for most runs are all: their loads then wait for no other.
template <class grad_t>
struct ListedRun : Run {
  const grad_t* first_rows[2];
  float first_scales[2];
};

template <class grad_t>
struct RunSums {
  const Place* places;
  const float* scales;  // Null unless the plan is scaled.
  const grad_t* gradient;
  std::uint32_t stride;
  float* piece_sums;
  GradientRule rule;

  TBE_DETAIL_DEVICE Term<grad_t> term(std::int32_t entry) const {
    const Place place = places[entry];
    return {gradient + (std::uint64_t{place.row} * stride + place.column), scales == nullptr ? 1.0F : scales[entry]};
  }

  template <int chunk>
  TBE_DETAIL_DEVICE Floats<chunk> of_run(const ListedRun<grad_t>& run, int dim, Share share) const {
    Floats<chunk> total{};
    const std::int32_t shortest = Pieces::shortest(least_piece, dim);
    std::int32_t summed = 2;
    if (TBE_DETAIL_LIKELY(run.length < 2 * shortest)) {
      const Loaded<chunk> first = load<chunk>({run.first_rows[0], run.first_scales[0]}, share);
      Loaded<chunk> second;
      if (run.length > 1) second = load<chunk>({run.first_rows[1], run.first_scales[1]}, share);
      use(first, total);
      if (run.length > 1) use(second, total);
    } else {
      const Pieces pieces(run.begin, run.length, shortest);
      const auto load_sum = [&](int piece) {
        return Chunk<float, chunk>::load(piece_sums + Pieces::slot(pieces.begin(piece)) + share.column, share.count);
      };
      in_order<Chunk<float, chunk>>(0, pieces.count, load_sum, [&](const auto& sum) {
        unrolled<chunk>([&](int k) { total[k] += sum.words[k]; });
      });
      summed = pieces.count * pieces.length;
    }
    if (summed < run.length) add(run.begin + summed, run.begin + run.length, share, total);
    return total;
  }

  template <int chunk>
  TBE_DETAIL_DEVICE void add(std::int32_t begin, std::int32_t end, Share share, Floats<chunk>& total) const {
    in_order<Chunk<grad_t, chunk>>(
        begin, end, [&](std::int32_t entry) { return load<chunk>(term(entry), share); },
        [&](const Loaded<chunk>& loaded) { use(loaded, total); });
  }

 private:
  template <int chunk>
  struct Loaded {
    Chunk<grad_t, chunk> values;
    float scale;
  };

  template <int chunk>
  TBE_DETAIL_DEVICE static Loaded<chunk> load(const Term<grad_t>& term, Share share) {
    return {Chunk<grad_t, chunk>::load(term.row + share.column, share.count), term.scale};
  }

  template <int chunk>
  TBE_DETAIL_DEVICE void use(const Loaded<chunk>& loaded, Floats<chunk>& total) const {
    Floats<chunk> values = loaded.values.floats();
    if (TBE_DETAIL_UNLIKELY(rule.changes_anything())) unrolled<chunk>([&](int k) { values[k] = rule(values[k]); });
    unrolled<chunk>([&](int k) { total[k] = fmaf(loaded.scale, values[k], total[k]); });
  }

  /// Calls `use(load(i))` for each i in order, with 64 bytes of a lane's loads in flight while that many are left.
  template <class Values, class Load, class Use>
  TBE_DETAIL_DEVICE static void in_order(std::int32_t begin, std::int32_t end, Load load, Use use) {
    constexpr int in_flight = sizeof(Values) > 16 ? 2 : 4;
#pragma unroll 1
    for (; end - begin >= in_flight; begin += in_flight) {
      decltype(load(begin)) loaded[in_flight];
      unrolled<in_flight>([&](int i) { loaded[i] = load(begin + i); });
      unrolled<in_flight>([&](int i) { use(loaded[i]); });
    }
#pragma unroll 1
    for (; begin < end; ++begin) use(load(begin));
  }
};

TBE_CUDA_NAMESPACE_END
