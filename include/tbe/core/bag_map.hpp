// From a bag to its feature and its place in the output, for fixed and variable batches alike.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../detail/access.hpp"
#include "../detail/bags.hpp"
#include "config.hpp"
#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// The sizes of a variable batch in the form that kernels read: a view of the caller's device memory, which
/// `ops::map_bags` fills. The memory must stay as it is until the last operation on the batch, or its plan, has run.
class BagMap {
 public:
  /// A map with no memory, which cannot be filled.
  BagMap() = default;
  /// An empty map in `storage`, which is device memory of at least `ops::map_bytes`.
  explicit BagMap(Span<std::byte> storage) : storage_(storage) {}

 private:
  friend detail::Access;

  Span<std::byte> storage_;
  struct Contents {
    detail::Geometry geometry;
    std::uint64_t layout = 0;  // Its fingerprint; 0 until filled.
  } contents_;
};

TBE_NAMESPACE_END
