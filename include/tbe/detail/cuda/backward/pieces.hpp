// How a long run is cut on CUDA, so that many blocks can sum it and still give the same bits.
//
// A run of 32 terms or more is cut into *pieces* of 32, the last of which takes what is left over. Their sums are the
// run's terms at the next *level*, until fewer than 32 remain. The cuts depend on nothing but the run's length.
//
// There is a row of scratch for every 32 entries, so a run has one for each piece of the first level. A later sum
// replaces the first of its terms.
#pragma once

#include "../../base/integers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::gpu {

struct Pieces {
  static constexpr int term_bits = 5;
  static constexpr std::int32_t terms = 1 << term_bits;
  static constexpr int most_levels = 6;
  static constexpr int chunk = 4;  // The columns that a lane sums.

  /// The pieces that so many entries make at a level, counted from 0.
  TBE_HOST_DEVICE static constexpr std::int32_t count(std::int32_t entries, int level) {
    return entries >> (term_bits * level) >> term_bits;
  }
};

/// What one warp sums of a long run: a piece for each of its groups of lanes.
struct alignas(16) PieceTask {
  std::int32_t table;
  std::int32_t run_begin;
  std::int32_t run_length;
  std::int32_t first_piece;
};

struct PieceSums {
  float* rows;
  std::int64_t row_floats;

  TBE_HOST_DEVICE float* of(std::int32_t run_begin, int level, std::int32_t piece) const {
    const unsigned own = static_cast<unsigned>(piece) << (Pieces::term_bits * level);
    return rows + (static_cast<unsigned>(run_begin) / Pieces::terms + own) * row_floats;
  }
};

}  // namespace detail::gpu
TBE_NAMESPACE_END
