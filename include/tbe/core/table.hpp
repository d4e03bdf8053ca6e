// The description of one table.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "../detail/integers.hpp"
#include "config.hpp"

TBE_NAMESPACE_BEGIN

/// The id that stands for no row. It adds nothing to its bag, but counts in the bag's length.
inline constexpr int no_row = -1;

/// Where an owner keeps a table and its state. On the CPU both mean ordinary memory.
enum class Placement {
  device,   ///< The device's own memory.
  managed,  ///< Host memory that the device can address, for a table too large for the device.
};

struct Table {
  std::string name;
  std::int64_t rows = 0;
  int dim = 0;
  /// A row that is never read or trained, and does not count in a bag's length.
  std::int64_t padding_row = no_row;
  Placement placement = Placement::device;
  /// With `first_row`, keys the table's random numbers, so that a shard draws those of the whole table.
  /// -1 stands for the table's place in its layout.
  std::int64_t id = -1;
  std::int64_t first_row = 0;

  Table() = default;

  template <class Rows, class Dim, std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Dim>, int> = 0>
  Table(std::string table_name, Rows row_count, Dim width)
      : name(std::move(table_name)),
        rows(detail::saturate<std::int64_t>(row_count)),
        dim(detail::saturate<int>(width)) {}
};

TBE_NAMESPACE_END
