// The memory of ChangedRows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/row_update.hpp"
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

  void clear() {
    tables.clear();
    rows.clear();
    floats = 0;
    ids = {};
  }

  /// Lists the rows whose bits are set.
  template <class Device>
  Status append(int table, int dim, Span<const std::uint32_t> changed, const Device& device) {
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
    floats += (rows.size() - tables.size()) * static_cast<std::size_t>(dim);
    tables.resize(rows.size(), table);
    return {};
  }

  template <class Device>
  Status upload(const MemorySource& allocator, const Device& device) {
    TBE_DETAIL_TRY(storage.reserve(bytes_for<Arrays>(size_of(rows)), allocator, "a list of rows"));
    Arena arena(storage.bytes());
    const Arrays arrays(arena, size_of(rows));
    TBE_DETAIL_TRY(device.copy(arrays.tables, tables.data(), tables.size() * sizeof(std::int32_t)));
    TBE_DETAIL_TRY(device.copy(arrays.rows, rows.data(), rows.size() * sizeof(std::int64_t)));
    ids = {{arrays.tables, rows.size()}, {arrays.rows, rows.size()}};
    return {};
  }

 private:
  struct Arrays {
    std::int32_t* tables;
    std::int64_t* rows;
    Arrays(Arena& arena, std::int64_t count)
        : tables(arena.take<std::int32_t>(count)), rows(arena.take<std::int64_t>(count)) {}
  };
};

}  // namespace detail
TBE_NAMESPACE_END
