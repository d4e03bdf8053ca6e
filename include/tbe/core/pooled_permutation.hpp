// Which column blocks of some matrices make up some others.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../detail/base/access.hpp"
#include "config.hpp"
#include "detail/permutation.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// Says which blocks of columns `ops::permute_pooled` copies where. A block may be used any number of times, or not at
/// all.
///
/// It lives on the host, is immutable, and is cheap to copy. One that makes no sense says why in `status()`, and so
/// does any call that is given it.
class PooledPermutation {
 public:
  /// A list of integers for each input, or for each output.
  using Lists = std::vector<std::vector<int>>;

  /// A permutation from one input to one output.
  /// @param widths The width of each of the input's blocks.
  /// @param order Block i of the output is block `order[i]` of the input.
  PooledPermutation(const std::vector<int>& widths, const std::vector<int>& order)
      : PooledPermutation(regroup(Lists(1, widths), Lists(1, order))) {}

  /// Makes a permutation from several inputs to several outputs.
  /// @param widths For each input, the widths of its blocks. Blocks are numbered from 0 across all the inputs.
  /// @param groups For each output, the numbers of the blocks that it takes.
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

  explicit PooledPermutation(std::shared_ptr<const detail::PermutationData> contents)
      : contents_(std::move(contents)) {}

  std::shared_ptr<const detail::PermutationData> contents_;
};

TBE_NAMESPACE_END
