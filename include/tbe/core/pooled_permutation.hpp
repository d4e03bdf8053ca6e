// Which column blocks of some matrices make up some others.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../detail/access.hpp"
#include "../detail/permutation.hpp"
#include "config.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// What `ops::permute_pooled` does to the columns. A block may be used any number of times, or not at all.
///
/// It lives on the host, is immutable, and is cheap to copy. One that makes no sense says why in `status()`, and so
/// does whatever is given it.
class PooledPermutation {
 public:
  using Lists = std::vector<std::vector<int>>;

  /// One input, of blocks with these `widths`. Block i of the one output is block `order[i]` of the input.
  PooledPermutation(const std::vector<int>& widths, const std::vector<int>& order)
      : PooledPermutation(regroup(Lists(1, widths), Lists(1, order))) {}

  /// A list of `widths` for each input, and a list of blocks for each output. Blocks are numbered across the inputs.
  TBE_DETAIL_OUT_OF_LINE static PooledPermutation regroup(const Lists& widths, const Lists& groups) {
    return PooledPermutation(std::make_shared<const detail::PermutationData>(widths, groups));
  }

  // No move, which would leave a permutation without its data.
  PooledPermutation(const PooledPermutation&) = default;
  PooledPermutation& operator=(const PooledPermutation&) = default;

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
