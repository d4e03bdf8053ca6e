// What a trainer remembers, on the host, of the changes that have yet to reach its servers.
//
// A step only sets the bits of its rows on the device. Each consumer of changes has a backlog, and whichever publishes
// moves those bits into the backlogs of the others. So none of them misses what another has been sent.
#pragma once

#include "host_rows.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// One table's part of a backlog.
struct Unsent {
  std::vector<std::uint32_t> rows;     // A bit for each row. Words that are missing are zeros.
  std::vector<std::int64_t> departed;  // Keys that have left a row, in any order. Some may be back.
  bool lost_departed = false;          // They were too many to keep.

  template <class = void>
  void set_rows(std::int64_t count) {
    rows.assign(static_cast<std::size_t>(count / 32), ~0U);
    if (count % 32 != 0) rows.push_back((1U << count % 32) - 1);
  }
};

using Backlog = std::vector<Unsent>;

/// The keys that a server may have been given: those that a table held when it was last published, listed or saved.
struct KnownKeys {
  static constexpr std::int64_t never = -1;

  std::vector<std::int64_t> by_row;
  std::int64_t turnover = never;  // The keys that had been admitted and evicted by then.
};

/// Past this, a list of a table's departed keys would be longer than one of all that it holds, and then some.
inline std::int64_t most_departed(std::int64_t capacity) { return 2 * capacity + 1024; }

/// Calls `take(first_word, words)` for the bits of a table on the device, joined with those of some backlogs.
template <class Device, class Take>
auto each_changed_word(Span<const std::uint32_t> bits, Span<const Unsent* const> unsent, const Device& device,
                       Take take) {
  std::vector<std::uint32_t> words;
  // In parts that stay in the cache.
  return in_parts({0, size_of(bits)}, 64, [&](Range part) -> decltype(take(0, bits)) {
    std::uint32_t* host = resized(words, part.size());
    TBE_DETAIL_TRY(device.copy(host, &bits[part.begin], words.size() * sizeof(std::uint32_t)));
    for (const Unsent* own : unsent)
      for (std::int64_t word = part.begin; word < min(part.end, size_of(own->rows)); ++word)
        host[word - part.begin] |= Span(own->rows)[word];
    return take(part.begin, Span<const std::uint32_t>(words));
  });
}

/// Calls `take(row)`, in order, for each row that they name, until it fails.
template <class Device, class Take>
Status each_changed_row(Span<const std::uint32_t> bits, Span<const Unsent* const> unsent, const Device& device,
                        Take take) {
  return each_changed_word(bits, unsent, device, [&](std::int64_t first, Span<const std::uint32_t> words) -> Status {
    for (std::int64_t word = 0; word < size_of(words); ++word)
      for (std::uint32_t left = words[word]; left != 0; left &= left - 1)
        TBE_DETAIL_TRY(take((first + word) * 32 + __builtin_ctz(left)));
    return {};
  });
}

TBE_DETAIL_NAMESPACE_END
