// What a load did not cover.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// Consecutive rows of one table.
struct TableRows {
  std::string name;            ///< The table's name.
  int table = -1;              ///< Its place in the owner's layout, or -1 for a table in a file.
  std::int64_t first_row = 0;  ///< The first of the rows, numbered in the whole table if this is a shard.
  std::int64_t rows = 0;       ///< How many there are.
};

/// What `load` left out, on both sides.
struct LoadReport {
  /// The owner's rows that no file had, which keep their values and their state. Only `LoadOptions::partial` leaves
  /// any.
  std::vector<TableRows> left_alone;
  /// The files' rows that the owner has no place for, such as those of a table that was dropped.
  std::vector<TableRows> unused;
};

TBE_NAMESPACE_END
