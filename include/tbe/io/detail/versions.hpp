// The versions that deltas lead to, and the identity of the history that they belong to.
//
// The low half of a version counts publications. The high half is a digest of all that they held, because a trainer
// that restarts from an older checkpoint counts the same numbers again, for other rows.
#pragma once

#include <set>

#include "format.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline std::uint32_t count_in(std::uint64_t version) { return static_cast<std::uint32_t>(version); }
inline std::uint64_t make_version(std::uint32_t count, std::uint64_t digest) { return digest >> 32 << 32 | count; }

inline std::string version_text(std::uint64_t version) {
  return text("version ", count_in(version), version >> 32 != 0 ? text(" (", to_hex(version).substr(0, 8), ")") : "");
}

/// A hash of whatever is added, in order. No reader works one out again, so it is no part of the file format.
class Digest {
 public:
  template <class Integer>
  void add(Integer number) {
    value_ = hash_combine(value_, static_cast<std::int64_t>(number));
  }

  TBE_DETAIL_OUT_OF_LINE void add(const void* data, std::size_t size) {
    // Independent lanes, so that whole tables pass at the speed of memory.
    std::array<std::uint64_t, 4> lanes{};
    std::array<std::uint64_t, 4> words{};
    const auto absorb = [&] {
      for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] = mix64(lanes[lane] + words[lane] + 1);
    };
    const auto* bytes = static_cast<const std::byte*>(data);
    add(size);
    for (; size >= sizeof words; size -= sizeof words, bytes += sizeof words) {
      std::memcpy(words.data(), bytes, sizeof words);
      absorb();
    }
    if (size > 0) std::memcpy(words.data(), bytes, size);
    absorb();
    for (const std::uint64_t lane : lanes) add(lane);
  }

  template <class T>
  void add(const std::vector<T>& values) {
    add(values.data(), values.size() * sizeof(T));
  }

  /// Never History::unnamed.
  std::uint64_t value() const { return max<std::uint64_t>(value_, 1); }

 private:
  std::uint64_t value_ = 0;
};

inline std::uint64_t digest_of(const std::set<std::uint64_t>& numbers) {
  if (numbers.size() == 1) return *numbers.begin();
  std::uint64_t digest = 0;
  for (const std::uint64_t number : numbers) digest = hash_combine(digest, static_cast<std::int64_t>(number));
  return digest;
}

/// Of tables that are joined from shards, each of which may have a history of its own.
inline History merged_history(const std::vector<History>& shards) {
  std::set<std::uint64_t> versions;
  std::set<std::uint64_t> identities;
  std::uint32_t count = 0;
  std::int64_t step = History::unknown_step;
  std::int64_t writes = 0;
  for (const History& shard : shards) {
    versions.insert(shard.version);
    if (shard.identity != History::unnamed) identities.insert(shard.identity);
    count = max(count, count_in(shard.version));
    step = max(step, shard.step);
    writes = max(writes, shard.writes);
  }
  return {make_version(count, digest_of(versions)), digest_of(identities), step, writes};
}

/// Of tables that have some of a delta's slices. No other delta leads from it.
inline std::uint64_t version_between(std::uint64_t from, std::uint64_t to) { return make_version(count_in(from), ~to); }

TBE_DETAIL_IO_NAMESPACE_END
