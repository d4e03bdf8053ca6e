// Which column blocks of some matrices make up some others.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "../detail/base/access.hpp"
#include "float16.hpp"
#include "limits.hpp"
#include "matrix_view.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The most terms of one sum: what a CUDA launch can name in its argument. Every device refuses more.
inline constexpr int most_block_copies = 200;

struct BlockPlace {
  std::int32_t matrix;
  std::int32_t column;
};

/// A block that is written as the sum of a run of `BlockSums::terms`, which may be one term or none.
struct BlockSum {
  BlockPlace target;
  std::int32_t width;
  std::int32_t first_term;
  std::int32_t term_count;
  BlockPlace ahead;  // What a copy prefetches of the next row.
};

/// One direction of a permutation. Its sums cover every column of the targets, in order.
struct BlockSums {
  std::vector<BlockSum> sums;
  std::vector<BlockPlace> terms;
  std::vector<std::int64_t> widths;  // Of the targets.
  std::int64_t total_width = 0;
  std::int32_t most_terms = 0;
  bool only_copies = true;

  /// Appends a block to the last target.
  TBE_DETAIL_COLD Status append(std::int32_t width, Span<const BlockPlace> sources) {
    const BlockPlace target = end();
    widths.back() += width;
    total_width += width;
    TBE_DETAIL_TRY(check_count("columns in one matrix", widths.back(), limits::total_dim));
    if (width == 0) return {};
    if (sources.size() == 1 && target.column > 0 && continues_last_copy(sources[0])) {
      sums.back().width += width;
      return {};
    }
    sums.push_back({target, width, static_cast<std::int32_t>(terms.size()), static_cast<std::int32_t>(sources.size()),
                    sources.empty() ? BlockPlace{} : sources[0]});
    for (const BlockPlace& source : sources) terms.push_back(source);
    most_terms = max(most_terms, sums.back().term_count);
    only_copies = only_copies && sources.size() == 1;
    return {};
  }

  /// Shares out what the copies read, so that they prefetch it in the order of memory: far faster than in their own.
  TBE_DETAIL_COLD void plan_prefetches() {
    std::vector<BlockSum> reads;
    for (const BlockSum& sum : sums)
      if (sum.term_count == 1) reads.push_back(sum);
    if (reads.empty()) return;
    // Not std::sort, which every file that includes the library would instantiate.
    std::qsort(reads.data(), reads.size(), sizeof(BlockSum), [](const void* first, const void* second) {
      const BlockPlace a = static_cast<const BlockSum*>(first)->ahead;
      const BlockPlace b = static_cast<const BlockSum*>(second)->ahead;
      return a.matrix != b.matrix ? a.matrix - b.matrix : a.column - b.column;
    });
    const BlockSum* read = reads.data();
    std::int64_t columns = 0;  // From the start of `read`.
    for (BlockSum& sum : sums) {
      if (sum.term_count != 1) continue;
      while (columns >= read->width) columns -= (read++)->width;
      sum.ahead = {read->ahead.matrix, read->ahead.column + static_cast<std::int32_t>(columns)};
      columns += sum.width;
    }
  }

  /// Where the next block goes.
  BlockPlace end() const {
    return {static_cast<std::int32_t>(widths.size() - 1), static_cast<std::int32_t>(widths.back())};
  }

  bool continues_last_copy(BlockPlace source) const {
    return sums.back().term_count == 1 && terms.back().matrix == source.matrix &&
           terms.back().column + sums.back().width == source.column;
  }
};

struct PermutationData {
  using Lists = std::vector<std::vector<int>>;

  struct Block {
    BlockPlace place;
    int width;
    std::vector<BlockPlace> copies;
  };

  TBE_DETAIL_COLD PermutationData(const Lists& widths, const Lists& groups) {
    status = plan(widths, groups);
    if (!status.ok()) forward = backward = BlockSums();
    forward.plan_prefetches();
    backward.plan_prefetches();
  }

  static Status list_blocks(const Lists& widths, std::vector<Block>& blocks) {
    if (widths.empty()) return invalid("a permutation needs at least one input");
    for (int input = 0; input < size_of(widths); ++input) {
      std::int64_t column = 0;
      for (const int width : Span(widths)[input]) {
        if (width < 0) return invalid("block {} has width {}", blocks.size(), width);
        blocks.push_back({{input, static_cast<std::int32_t>(column)}, width, {}});
        column += width;
        TBE_DETAIL_TRY(check_count("columns in one matrix", column, limits::total_dim));
      }
    }
    return {};
  }

  Status plan(const Lists& widths, const Lists& groups) {
    std::vector<Block> blocks;
    TBE_DETAIL_TRY(list_blocks(widths, blocks));
    if (groups.empty()) return invalid("a permutation needs at least one output");
    for (const std::vector<int>& group : groups) {
      forward.widths.push_back(0);
      for (const int number : group) {
        if (number < 0 || number >= size_of(blocks))
          return invalid("output {} names block {}, but there are {} blocks", forward.end().matrix, number,
                         blocks.size());
        Block& block = Span(blocks)[number];
        block.copies.push_back(forward.end());
        TBE_DETAIL_TRY(forward.append(block.width, {&block.place, 1}));
      }
    }

    const Block* block = blocks.data();
    for (const std::vector<int>& list : widths) {
      backward.widths.push_back(0);
      for (const int width : list) TBE_DETAIL_TRY(backward.append(width, (block++)->copies));
    }
    return {};
  }

  BlockSums forward;
  BlockSums backward;
  Status status;
};

/// The lists are on the host. `From` and `To` are the caller's own types.
template <class From, class To>
struct PermuteCall {
  using Element = Stored<To>;

  const BlockSums& blocks;
  Span<const MatrixView<From>> sources;
  Span<const MatrixView<To>> targets;
  std::int64_t rows;

  const Element* source(BlockPlace place, std::int64_t row) const {
    return reinterpret_cast<const Element*>(sources[place.matrix].row(row) + place.column);
  }
  Element* target(BlockPlace place, std::int64_t row) const {
    return reinterpret_cast<Element*>(targets[place.matrix].row(row) + place.column);
  }
};

}  // namespace detail

/// Says which blocks of columns `ops::permute_pooled` copies where. A block may be used any number of times, or not at
/// all.
///
/// It lives on the host, is immutable, and is cheap to copy. One that makes no sense says why in `status()`, and so
/// does any call that is given it.
class PooledPermutation {
 public:
  using Lists = std::vector<std::vector<int>>;  ///< A list of integers for each input, or for each output.

  /// From one input, whose blocks have these `widths`, to one output, whose block i is the input's block `order[i]`.
  PooledPermutation(const std::vector<int>& widths, const std::vector<int>& order)
      : PooledPermutation(regroup(Lists(1, widths), Lists(1, order))) {}

  /// From several inputs, each with the `widths` of its blocks, to several outputs. Each of `groups` lists the blocks
  /// of one output, which are numbered from 0 across all the inputs.
  TBE_DETAIL_OUT_OF_LINE static PooledPermutation regroup(const Lists& widths, const Lists& groups) {
    return PooledPermutation(std::make_shared<const detail::PermutationData>(widths, groups));
  }

  /// Shares the other's data. There is no move, which would leave a permutation without any.
  PooledPermutation(const PooledPermutation&) = default;
  /// Shares the other's data.
  PooledPermutation& operator=(const PooledPermutation&) = default;

  /// Ok, or what is wrong: no input or output, a negative width, a block that does not exist, or too many columns.
  const Status& status() const { return contents_->status; }
  /// The columns of each input.
  const std::vector<std::int64_t>& input_widths() const { return contents_->backward.widths; }
  /// The columns of each output.
  const std::vector<std::int64_t>& output_widths() const { return contents_->forward.widths; }

 private:
  friend detail::Access;

  explicit PooledPermutation(std::shared_ptr<const detail::PermutationData> data) : contents_(std::move(data)) {}

  std::shared_ptr<const detail::PermutationData> contents_;
};

TBE_NAMESPACE_END
