// Which rank holds a key of a keyed table.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../detail/integers.hpp"

TBE_NAMESPACE_BEGIN

/// The rank, from 0 to `ranks - 1`, to which `ops::bucketize` sends a key. Any pattern of keys is spread evenly, and
/// the answer is the same on every device and in every release.
TBE_HOST_DEVICE constexpr int rank_of_key(std::int64_t key, int ranks) {
  // With a hash of its own, so that one rank's keys still spread over the whole of that rank's index.
  const std::uint64_t hash = detail::hash_combine(0x72616e6bU, key);
  return static_cast<int>((hash >> 32) * static_cast<std::uint32_t>(ranks) >> 32);
}

namespace detail {

/// The hashes that `rank_of_key` gives to a rank. They say which shards can have keys in common.
inline Range hashes_of_rank(int rank, int ranks) {
  const auto first_of = [&](std::int64_t place) { return divide_up<std::int64_t>(place << 32, ranks); };
  return {first_of(rank), rank + 1 == ranks ? std::int64_t{1} << 32 : first_of(rank + 1)};
}

}  // namespace detail
TBE_NAMESPACE_END
