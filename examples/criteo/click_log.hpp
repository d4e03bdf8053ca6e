// Click logs in Criteo's format, with each value turned into a row of its column's table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tbe/core/config.hpp>
#include <tbe/core/span.hpp>
#include <vector>

namespace example {

inline constexpr std::size_t count_columns = 13;
inline constexpr std::size_t category_columns = 26;
inline constexpr std::size_t click_columns = count_columns + category_columns;

/// One showing of an advertisement.
struct Impression {
  /// The counts, then the categories. Row 0 stands for a missing value. Kernels cannot index a std::array.
  std::int32_t rows[click_columns]{};
  /// The categories as the log has them, where they are not missing.
  std::uint32_t categories[category_columns]{};
  bool clicked = false;

  void set_category(std::size_t index, std::uint32_t category);

  /// What a column's table is looked up by. A keyed table takes a category as it is, with a key for a missing one.
  TBE_HOST_DEVICE std::int64_t id(std::size_t column, bool keyed) const {
    if (!keyed || column < count_columns) return rows[column];
    return rows[column] == 0 ? std::int64_t{1} << 32 : categories[column - count_columns];
  }
};

using Impressions = tbe::Span<const Impression>;

/// Counts share a row with those of about their size: two rows for each doubling.
inline constexpr std::int32_t count_rows = 64;
std::int32_t row_of_count(std::int64_t count);

/// For plain tables categories are hashed, so that the tables have one size whatever the log holds.
inline constexpr std::int32_t category_rows = 100'000;

/// Lines of a label, 13 counts and 26 hexadecimal categories, with or without an id in front. At least five.
std::vector<Impression> read_click_log(const std::string& path);

struct ClickSplit {
  Impressions training;
  Impressions held_out;
};

/// A log is in order of time, so its end stands for the future.
ClickSplit hold_out_last_fifth(Impressions log);

}  // namespace example
