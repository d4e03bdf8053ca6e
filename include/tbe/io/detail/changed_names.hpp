// The rows or keys of an opened table that have changed, each with a slot for its new row.
#pragma once

#include "mapping.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// A hash table that grows by one chain for each entry (linear hashing), so that no insertion pauses the lookups.
class ChangedNames {
 public:
  static constexpr std::uint32_t none = 0;  // Slots are counted from 1.

  struct Entry {
    std::int64_t name;  // `no_row` if the slot is free.
    std::uint32_t next;
    bool is_in_file;
    bool is_erased;
  };

  bool empty() const { return used_ == 0; }
  /// The last slot that has ever been used.
  std::int64_t used() const { return used_; }
  Entry& operator[](std::int64_t slot) const { return reinterpret_cast<Entry*>(entries_.data())[slot]; }

  /// Makes room for slots up to `last`, of the `most` that there will ever be.
  Status reserve(std::int64_t last, std::int64_t most) {
    if (entries_.data() == nullptr) TBE_DETAIL_TRY(entries_.reserve((most + 1) * std::int64_t{sizeof(Entry)}));
    if (chains_.data() == nullptr) TBE_DETAIL_TRY(chains_.reserve((most + 1) * std::int64_t{sizeof(Chain)}));
    TBE_DETAIL_TRY(entries_.extend((last + 1) * std::int64_t{sizeof(Entry)}));
    return chains_.extend((last + 1) * std::int64_t{sizeof(Chain)});
  }

  std::uint32_t find(std::int64_t name) const { return empty() ? none : follow(chain_of(hash_of(name)).first, name); }

  /// The same for at most `most` names, whose misses of the cache overlap with each other and with `meanwhile()`. It
  /// calls `take(i, slot)` for those that it has.
  template <int most, class Meanwhile, class Take>
  void find(Span<const std::int64_t> names, const Meanwhile& meanwhile, const Take& take) const {
    const int count = empty() ? 0 : static_cast<int>(names.size());
    const Chain* chains[most];
    std::uint32_t bits[most];
    int suspects[most + 1];
    for (int i = 0; i < count; ++i) {
      const std::uint64_t hash = hash_of(names[i]);
      __builtin_prefetch(chains[i] = &chain_of(hash), 0, 2);
      bits[i] = bit_of(hash);
    }
    meanwhile();
    int left = 0;
    for (int i = 0; i < count; ++i) {
      suspects[left] = i;
      left += (chains[i]->filter & bits[i]) != 0 ? 1 : 0;
    }
    for (int i = 0; i < left; ++i) __builtin_prefetch(&(*this)[chains[suspects[i]]->first]);
    for (const int i : Span(suspects, left))
      if (const std::uint32_t slot = follow(chains[i]->first, names[i]); slot != none) take(i, slot);
  }

  /// For a name that it lacks. There must be room.
  std::uint32_t add(std::int64_t name, bool is_in_file) {
    const std::uint32_t slot = free_ != none ? std::exchange(free_, (*this)[free_].next) : split();
    (*this)[slot] = {name, none, is_in_file, false};
    link(slot);
    return slot;
  }

  void remove(std::uint32_t slot) {
    (*this)[slot].is_erased = true;
    relink(chain_of(hash_of(std::exchange((*this)[slot].name, no_row))));
    (*this)[slot].next = std::exchange(free_, slot);
  }

 private:
  struct Chain {
    std::uint32_t first;
    std::uint32_t filter;  // A bit for each of its names, which spares most other names a look at the entries.
  };

  static std::uint64_t hash_of(std::int64_t name) { return mix64(static_cast<std::uint64_t>(name)); }
  static std::uint32_t bit_of(std::uint64_t hash) { return 1U << (hash >> 59); }

  /// There are `used_` + 1 chains.
  Chain& chain_of(std::uint64_t hash) const {
    // With a shift and not a choice, which would be mispredicted for a third of the names.
    const int is_unsplit = (hash & mask_) > used_ ? 1 : 0;
    return reinterpret_cast<Chain*>(chains_.data())[hash & mask_ >> is_unsplit];
  }

  std::uint32_t follow(std::uint32_t slot, std::int64_t name) const {
    while (slot != none && (*this)[slot].name != name) slot = (*this)[slot].next;
    return slot;
  }

  void link(std::uint32_t slot) {
    const std::uint64_t hash = hash_of((*this)[slot].name);
    Chain& chain = chain_of(hash);
    (*this)[slot].next = std::exchange(chain.first, slot);
    chain.filter |= bit_of(hash);
  }

  void relink(Chain& chain) {
    for (std::uint32_t next = std::exchange(chain, {}).first; next != none;) {
      const std::uint32_t slot = std::exchange(next, (*this)[next].next);
      if ((*this)[slot].name != no_row) link(slot);
    }
  }

  /// Adds a chain, which takes its names from one other, and returns a new slot.
  std::uint32_t split() {
    if (++used_ > mask_) mask_ = 2 * mask_ + 1;
    relink(reinterpret_cast<Chain*>(chains_.data())[used_ & mask_ >> 1]);
    return used_;
  }

  Region entries_;
  Region chains_;
  std::uint32_t used_ = 0;
  std::uint32_t free_ = none;
  std::uint64_t mask_ = 0;
};

TBE_DETAIL_IO_NAMESPACE_END
