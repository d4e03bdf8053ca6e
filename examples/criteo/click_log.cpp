#include "criteo/click_log.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "common/numbers.hpp"
#include "common/random.hpp"
#include "common/record_reader.hpp"

namespace example {
namespace {

/// An empty 41st field is either a missing C26 after an id, or what a separator at the end of the line leaves.
bool starts_with_id(RecordReader& reader) {
  if (reader.field_count() <= 1 + click_columns) return false;
  if (!reader.text({1 + click_columns, ""}).empty()) return true;
  const auto is_label = [](std::string_view text) {
    const double value = parse_number<double>(text).value_or(-1);
    return value == 0 || value == 1;
  };
  const std::vector<std::string> later = reader.peek(2);  // Three ids cannot all be 0 or 1.
  return !is_label(reader.text({0, ""})) || !std::all_of(later.begin(), later.end(), is_label);
}

/// The label, I1 to I13 and C1 to C26.
std::vector<Column> find_columns(RecordReader& reader) {
  std::size_t index = starts_with_id(reader) ? 1 : 0;
  std::vector<Column> columns{{index++, "label", {"click", "clicked", "target"}}};
  for (std::size_t n = 1; n <= count_columns; ++n) columns.push_back({index++, "I" + std::to_string(n)});
  for (std::size_t n = 1; n <= category_columns; ++n) columns.push_back({index++, "C" + std::to_string(n)});
  if (!reader.locate(columns) && !reader.has_fields(index)) {
    reader.fail("expected 40 fields (a label, 13 counts and 26 categories) or 41 with an id in front, but found " +
                std::to_string(reader.field_count()));
  }
  return columns;
}

std::uint32_t read_category(const RecordReader& reader, const Column& column) {
  const auto category = parse_number<std::uint32_t>(reader.text(column), 16);
  if (!category) reader.reject(column, "empty or up to 8 hexadecimal digits");
  return *category;
}

}  // namespace

std::int32_t row_of_count(std::int64_t count) {
  if (count < 0) return 1;
  const double above_zero = static_cast<double>(count) + 1;
  return std::min(2 + std::ilogb(above_zero * above_zero), count_rows - 1);
}

void Impression::set_category(std::size_t index, std::uint32_t category) {
  categories[index] = category;
  rows[count_columns + index] = 1 + static_cast<std::int32_t>(Random(category).next() % (category_rows - 1));
}

std::vector<Impression> read_click_log(const std::string& path) {
  RecordReader reader(path);
  const std::vector<Column> columns = find_columns(reader);
  std::vector<Impression> log;
  do {
    Impression& impression = log.emplace_back();
    impression.clicked = reader.flag(columns[0]);
    for (std::size_t index = 0; index < click_columns; ++index) {
      const Column& column = columns[1 + index];
      if (reader.text(column).empty()) continue;
      if (index < count_columns) {
        impression.rows[index] = row_of_count(reader.integer(column));
      } else {
        impression.set_category(index - count_columns, read_category(reader, column));
      }
    }
  } while (reader.next());
  if (log.size() < 5) {
    throw std::runtime_error(path + ": holding out a fifth takes at least 5 records, but the file has " +
                             std::to_string(log.size()));
  }
  return log;
}

ClickSplit hold_out_last_fifth(Impressions log) {
  const std::size_t held_out = log.size() / 5;
  return {{log.data(), log.size() - held_out}, {log.end() - held_out, held_out}};
}

}  // namespace example
