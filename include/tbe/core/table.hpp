// The description of one table.
#pragma once

#include "keys.hpp"

TBE_NAMESPACE_BEGIN

/// The id that stands for no row. It adds nothing to its bag, but counts in the bag's length.
inline constexpr int no_row = -1;

/// Where an owner keeps a table and its state. On the CPU all mean ordinary memory.
enum class Placement {
  device,   ///< The device's own memory.
  managed,  ///< Host memory that the device can address, for a table too large for the device.
  cached,   ///< Page-locked host memory, with `Table::cache_rows` of the rows in the device's own.
};

/// The description of one embedding table. It holds no weights.
struct Table {
  std::string name;       ///< Names the table in error messages and in files.
  std::int64_t rows = 0;  ///< The number of rows. Its ids run from 0 to one less than this, unless it has `keys`.
  int dim = 0;            ///< The width of a row, from 1 up.
  /// Optional: a row that lookups treat as absent. It is never read or trained, and does not count in a bag's length.
  std::int64_t padding_row = no_row;
  Placement placement = Placement::device;  ///< Where an owner keeps the table.
  /// Identifies the table in files and, with `first_row`, keys its random numbers, so that a shard draws those of the
  /// whole table. -1 stands for the table's place in its layout.
  std::int64_t id = -1;
  std::int64_t first_row = 0;  ///< If this is a shard of a larger table: the row of that table at which it starts.
  /// Under Placement::cached: how many rows the device holds at a time, from 1 up. More than the table has is no waste.
  std::int64_t cache_rows = 0;
  Eviction cache_eviction = Eviction::lru;  ///< Under Placement::cached: which row a full cache gives up.
  std::optional<Keys> keys{};  ///< Optional: makes its ids raw keys, and `rows` the most keys that it holds.

  /// A table with no name, rows or width.
  Table() = default;

  /// A table with this name, number of rows and width. The sizes may be of any integer type.
  template <class Rows, class Dim, std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Dim>, int> = 0>
  Table(std::string table_name, Rows row_count, Dim width)
      : name(std::move(table_name)),
        rows(detail::saturate<std::int64_t>(row_count)),
        dim(detail::saturate<int>(width)) {}
};

TBE_NAMESPACE_END
