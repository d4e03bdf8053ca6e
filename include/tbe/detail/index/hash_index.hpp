// A map from keys to rows, for every device. Memory that is all zeros is an empty one.
//
// A find reads one 32-byte bucket and one row's record. Rows never move, so which cell of which bucket leads to a row
// may depend on a race without anything else doing so.
#pragma once

#include "../base/arena.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A count that wrapped would make the commonest key the first to be evicted.
TBE_HOST_DEVICE std::uint32_t one_more(std::uint32_t count) { return count + std::uint32_t{count != ~0U}; }

/// Stands for the row of a key that comes after as many other keys of its list as the table can hold.
inline constexpr std::int64_t key_past_capacity = -2;

/// The key of one row, and how it has been used.
struct alignas(16) KeyRecord {
  std::int64_t inverse;  // The key's complement, so that zero stands for `no_row`: a free row.
  std::uint64_t use;     // One word, so that threads which touch the same row all write the same value.

  TBE_HOST_DEVICE static KeyRecord of(std::int64_t key, std::uint32_t seen, std::uint32_t steps) {
    return {~key, std::uint64_t{steps} << 32 | seen};
  }

  TBE_HOST_DEVICE std::int64_t key() const { return ~inverse; }
  TBE_HOST_DEVICE bool is_free() const { return inverse == 0; }
  /// The clock when the key last occurred. For a free row it is its place in the stack of those.
  TBE_HOST_DEVICE std::uint32_t seen() const { return static_cast<std::uint32_t>(use); }
  TBE_HOST_DEVICE std::uint32_t steps() const { return static_cast<std::uint32_t>(use >> 32); }

  /// Counts the step `now` once, however many threads call this.
  TBE_HOST_DEVICE void touch(std::uint32_t now) {
#ifdef __CUDA_ARCH__
    const KeyRecord old{0, *static_cast<volatile std::uint64_t*>(&use)};
    if (old.seen() != now) *static_cast<volatile std::uint64_t*>(&use) = of(0, now, one_more(old.steps())).use;
#else
    // A repeat writes to a spare word, since a branch would be a guess and a hot row's line should stay shared.
    const KeyRecord old{0, __atomic_load_n(&use, __ATOMIC_RELAXED)};
    std::uint64_t spare;
    __atomic_store_n(old.seen() != now ? &use : &spare, of(0, now, one_more(old.steps())).use, __ATOMIC_RELAXED);
#endif
  }
};

struct alignas(32) KeyBucket {
  static constexpr int cells = 6;
  static constexpr std::uint64_t each_tag = 0x010101010101U;
  static constexpr std::uint64_t one_overflow = std::uint64_t{1} << 48;

  /// A byte of each cell's hash, or 0. Above them is the number of keys that found this bucket full and went on.
  std::uint64_t header;
  std::uint32_t rows[cells];  // Each plus one.

  /// The high bit of each byte of `header` that may be `tag`. The lowest of them is sure to be.
  TBE_HOST_DEVICE static std::uint64_t matches(std::uint64_t header, std::uint32_t tag) {
    const std::uint64_t difference = header ^ (each_tag * tag);
    return (difference - each_tag) & ~difference & (each_tag << 7);
  }

  TBE_HOST_DEVICE static int first_cell(std::uint64_t matches) {
#ifdef __CUDA_ARCH__
    return (__ffsll(static_cast<long long>(matches)) - 1) >> 3;
#else
    return __builtin_ctzll(matches) >> 3;
#endif
  }

  // On a GPU many threads change a table's buckets at once, each for a row of its own. On a host one thread does.

  TBE_HOST_DEVICE void add_to_header(std::uint64_t amount) {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(&header), amount);
#else
    header += amount;
#endif
  }

  TBE_HOST_DEVICE bool try_add(std::uint32_t row, std::uint64_t tag) {
#ifdef __CUDA_ARCH__
    for (int cell = 0; cell < cells; ++cell) {
      if (rows[cell] != 0 || atomicCAS(rows + cell, 0U, row + 1) != 0) continue;
      add_to_header(tag << 8 * cell);
      return true;
    }
    return false;
#else
    const std::uint64_t empty = matches(header, 0);
    if (empty == 0) return false;
    rows[first_cell(empty)] = row + 1;
    add_to_header(tag << 8 * first_cell(empty));
    return true;
#endif
  }

  /// No thread may be adding to the index meanwhile.
  TBE_HOST_DEVICE bool try_remove(std::uint32_t row, std::uint32_t tag) {
    for (std::uint64_t left = matches(header, tag); left != 0; left &= left - 1) {
      const int cell = first_cell(left);
      if (rows[cell] != row + 1) continue;
      rows[cell] = 0;
      add_to_header(0 - (std::uint64_t{tag} << 8 * cell));
      return true;
    }
    return false;
  }
};

/// Where the search for a key starts, and what it looks for.
struct KeyProbe {
  std::uint32_t bucket;
  std::uint32_t tag;
};

/// A file has only the keys as its records, and may have any values in its buckets.
template <class Record>
struct BasicKeyIndex {
  static constexpr std::uint32_t none = 0xffffffff;
  /// The buckets of a full index are half full, and one key in sixty has left its own.
  static constexpr std::uint32_t rows_per_bucket = 3;

  KeyBucket* buckets = nullptr;
  Record* records = nullptr;
  std::uint32_t bucket_count = 0;
  std::uint32_t capacity = 0;

  static std::int64_t buckets_for(std::int64_t rows) { return rows / rows_per_bucket + 1; }

  BasicKeyIndex() = default;
  BasicKeyIndex(KeyBucket* own_buckets, Record* own_records, std::int64_t rows)
      : buckets(own_buckets),
        records(own_records),
        bucket_count(static_cast<std::uint32_t>(buckets_for(rows))),
        capacity(static_cast<std::uint32_t>(rows)) {}
  BasicKeyIndex(Arena& arena, std::int64_t rows)
      : BasicKeyIndex{arena.take<KeyBucket>(buckets_for(rows)), nullptr, rows} {
    records = arena.take<Record>(rows);
  }

  TBE_HOST_DEVICE std::int64_t key_of(std::int64_t row) const { return records[row].key(); }

  TBE_HOST_DEVICE KeyProbe probe(std::int64_t key) const {
    const std::uint64_t hash = mix64(static_cast<std::uint64_t>(key));
    return {static_cast<std::uint32_t>((hash >> 32) * bucket_count >> 32),
            max(static_cast<std::uint32_t>(hash) & 0xffU, 1U)};
  }

  TBE_HOST_DEVICE std::uint32_t after(std::uint32_t at) const { return at + 1 == bucket_count ? 0 : at + 1; }

  /// On a host: the row of the first cell whose tag matches, or else some row, if there is any.
  TBE_DETAIL_INLINE std::uint32_t likeliest(KeyProbe at) const {
    constexpr std::uint64_t last_cell = std::uint64_t{1} << (8 * KeyBucket::cells - 1);
    const KeyBucket& bucket = buckets[at.bucket];
    return min(bucket.rows[KeyBucket::first_cell(KeyBucket::matches(bucket.header, at.tag) | last_cell)] - 1,
               capacity - 1);
  }

  /// The row of a key, or `none`.
  TBE_HOST_DEVICE std::uint32_t find(std::int64_t key) const { return find(key, probe(key)); }

  TBE_HOST_DEVICE std::uint32_t find(std::int64_t key, KeyProbe at) const {
    for (std::uint32_t left = bucket_count; left != 0; --left, at.bucket = after(at.bucket)) {
      const KeyBucket& bucket = buckets[at.bucket];
      const std::uint64_t header = bucket.header;
      for (std::uint64_t tags = KeyBucket::matches(header, at.tag); tags != 0; tags &= tags - 1) {
        const std::uint32_t row = bucket.rows[KeyBucket::first_cell(tags)] - 1;
        if (row < capacity && key_of(row) == key) return row;
      }
      if (header < KeyBucket::one_overflow) break;
    }
    return none;
  }

  TBE_HOST_DEVICE std::uint32_t steps_of(std::int64_t key) const {
    const std::uint32_t row = find(key);
    return row == none ? 0 : records[row].steps();
  }

  /// Gives a free row to a key that the index does not hold.
  TBE_HOST_DEVICE void insert(std::uint32_t row, const KeyRecord& record) const {
    records[row] = record;
    link(row, record.key());
  }

  TBE_HOST_DEVICE void link(std::uint32_t row, std::int64_t key) const {
    for (KeyProbe at = probe(key); !buckets[at.bucket].try_add(row, at.tag); at.bucket = after(at.bucket))
      buckets[at.bucket].add_to_header(KeyBucket::one_overflow);
  }

  /// Frees a row that has a key.
  TBE_HOST_DEVICE void remove(std::uint32_t row) const {
    for (KeyProbe at = probe(key_of(row)); !buckets[at.bucket].try_remove(row, at.tag); at.bucket = after(at.bucket))
      buckets[at.bucket].add_to_header(0 - KeyBucket::one_overflow);
    records[row] = {};
  }

  /// Removes a key if the index holds it, and then gives its `steps`. Other threads may be taking other keys.
  TBE_HOST_DEVICE bool take(std::int64_t key, std::uint32_t& steps) const {
    const std::uint32_t row = find(key);
    if (row == none) return false;
    steps = records[row].steps();
    remove(row);
    return true;
  }
};

using KeyIndex = BasicKeyIndex<KeyRecord>;

TBE_DETAIL_NAMESPACE_END
