// The memory of ChangedRows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/row_update.hpp"
#include "../../keys/detail/snapshot.hpp"
#include "../arena.hpp"
#include "buffer.hpp"
#include "staging.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct RowList {
  std::vector<std::int32_t> tables;  // These two on the host.
  std::vector<std::int64_t> rows;
  std::size_t floats = 0;
  Buffer storage;
  RowIds<std::int64_t> ids;
  std::vector<std::int32_t> erased_tables;  // These two on the host.
  std::vector<std::int64_t> erased_keys;
  RowIds<std::int64_t> erased;

  void clear() {
    tables.clear();
    rows.clear();
    floats = 0;
    ids = {};
    erased_tables.clear();
    erased_keys.clear();
    erased = {};
  }

  /// Lists the rows whose bits are set, or their keys if the table has `keys`.
  template <class Device>
  Status append(int table, int dim, Span<const std::uint32_t> changed, const PublishedKeys* keys,
                const Device& device) {
    std::vector<std::uint32_t> staging;
    const auto list_part = [&](Range part) -> Status {
      std::uint32_t* words = resized(staging, part.size());
      TBE_DETAIL_TRY(device.copy(words, &changed[part.begin], staging.size() * sizeof(std::uint32_t)));
      for (std::int64_t i = 0; i < part.size(); ++i) {
        for (std::uint32_t bits = words[i]; bits != 0; bits &= bits - 1)
          rows.push_back((part.begin + i) * 32 + __builtin_ctz(bits));
      }
      return {};
    };
    TBE_DETAIL_TRY(in_parts({0, size_of(changed)}, sizeof(std::uint32_t), list_part));
    if (keys != nullptr) name_by_key(table, *keys);
    floats += (rows.size() - tables.size()) * static_cast<std::size_t>(dim);
    tables.resize(rows.size(), table);
    return {};
  }

  template <class Device>
  Status upload(const MemorySource& allocator, const Device& device) {
    const std::size_t bytes = bytes_for<Arrays>(size_of(rows)) + bytes_for<Arrays>(size_of(erased_keys));
    TBE_DETAIL_TRY(storage.reserve(bytes, allocator, "a list of rows"));
    Arena arena(storage.bytes());
    TBE_DETAIL_TRY(Arrays(arena, size_of(rows)).upload(tables, rows, device, ids));
    return Arrays(arena, size_of(erased_keys)).upload(erased_tables, erased_keys, device, erased);
  }

 private:
  struct Arrays {
    std::int32_t* tables;
    std::int64_t* rows;
    Arrays(Arena& arena, std::int64_t count)
        : tables(arena.take<std::int32_t>(count)), rows(arena.take<std::int64_t>(count)) {}

    template <class Device>
    Status upload(Span<const std::int32_t> host_tables, Span<const std::int64_t> host_rows, const Device& device,
                  RowIds<std::int64_t>& list) const {
      if (!host_rows.empty()) {
        TBE_DETAIL_TRY(device.copy(tables, host_tables.data(), host_tables.size() * sizeof(std::int32_t)));
        TBE_DETAIL_TRY(device.copy(rows, host_rows.data(), host_rows.size() * sizeof(std::int64_t)));
      }
      list = {{tables, host_rows.size()}, {rows, host_rows.size()}};
      return {};
    }
  };

  /// Replaces the rows that have just been listed by their keys, and leaves out those that are free.
  void name_by_key(int table, const PublishedKeys& keys) {
    const auto first = rows.begin() + size_of(tables);
    for (auto row = first; row != rows.end(); ++row)
      *row = *row < size_of(keys.known) ? Span(keys.known)[*row] : no_row;
    rows.erase(std::remove(first, rows.end(), no_row), rows.end());
    std::sort(rows.begin() + size_of(tables), rows.end());
    erased_keys.insert(erased_keys.end(), keys.departed.begin(), keys.departed.end());
    erased_tables.resize(erased_keys.size(), table);
  }
};

}  // namespace detail
TBE_NAMESPACE_END
