// The versions that deltas lead to.
//
// The low half counts publications. The high half is a digest of all that they held, because a trainer that restarts
// from an older checkpoint counts the same numbers again, for other rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <set>
#include <string>

#include "../../core/config.hpp"
#include "../../detail/integers.hpp"
#include "format.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

inline std::uint32_t count_in(std::uint64_t version) { return static_cast<std::uint32_t>(version); }
inline std::uint64_t make_version(std::uint32_t count, std::uint64_t digest) { return digest >> 32 << 32 | count; }

inline std::string version_text(std::uint64_t version) {
  return text("version ", count_in(version), version >> 32 != 0 ? text(" (", to_hex(version).substr(0, 8), ")") : "");
}

inline std::uint64_t digest_bytes(std::uint64_t digest, const void* data, std::size_t size) {
  for (std::size_t done = 0; done < size; done += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(data) + done, min<std::size_t>(8, size - done));
    digest = hash_combine(digest, static_cast<std::int64_t>(word));
  }
  return digest;
}

/// Of tables that are joined from shards, which may each have published on their own.
inline std::uint64_t merged_version(const std::set<std::uint64_t>& versions) {
  if (versions.size() == 1) return *versions.begin();
  std::uint32_t count = 0;
  std::uint64_t digest = 0;
  for (const std::uint64_t version : versions) {
    count = max(count, count_in(version));
    digest = digest_bytes(digest, &version, sizeof version);
  }
  return make_version(count, digest);
}

/// Of tables that have some of a delta's slices. No other delta leads from it.
inline std::uint64_t version_between(std::uint64_t from, std::uint64_t to) { return make_version(count_in(from), ~to); }

}  // namespace detail::io
TBE_NAMESPACE_END
