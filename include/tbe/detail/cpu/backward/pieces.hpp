// Where a long run of one row's gradients is cut, so that many threads can sum it and still give the same bits.
#pragma once

#include "../../base/integers.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A run's leading entries, in equal pieces. The run's sum is the pieces' sums in order, then the entries left over.
/// The cut depends only on the run's length and the row's width.
struct Pieces {
  std::int32_t first_entry;
  std::int32_t length;
  std::int32_t count = 0;  // 0 for a run that is not long.

  /// A piece has more entries than a row has columns, so its sum fits into one float for each of its entries.
  static std::int32_t shortest(std::int32_t least, std::int32_t dim) { return max(least, dim + 4); }

  Pieces(std::int32_t begin, std::int32_t entries, std::int32_t shortest_piece)
      : first_entry(begin), length(shortest_piece) {
    if (TBE_DETAIL_LIKELY(entries < 2 * length)) return;
    // Near the square root, so that neither a piece nor the list of their sums is long.
    while (std::int64_t{length} * length * 2 < entries) length *= 2;
    count = entries / length;
  }

  std::int32_t begin(std::int32_t piece) const { return first_entry + piece * length; }
  std::int32_t end() const { return begin(count); }

  /// Where the sum of the piece that starts at `entry` lies, on a 16-byte boundary, in an array indexed by entry.
  static std::int32_t slot(std::int32_t entry) { return (entry + 3) & ~3; }
};

TBE_DETAIL_NAMESPACE_END
