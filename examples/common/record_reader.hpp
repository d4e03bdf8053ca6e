// The reader of every data file: lines of separated fields.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// A field's place in a record, and what a header and an error message call it.
struct Column {
  std::size_t index;
  std::string name;
  /// What else a header may call it.
  std::vector<std::string> other_names{};
};

/// The separator is the one that Excel's `sep=` line names, or else the first tab, comma, semicolon or vertical bar of
/// the first line. That line is a header if it holds no number, or only numbers the columns. Titles above it, a
/// byte-order mark, CR, blank lines, quotes and spaces around a field, and the unnamed column in which a data frame
/// numbers its rows are skipped.
///
/// Every error is a std::runtime_error that names the file, the line and the cause.
class RecordReader {
 public:
  /// Stands on the first record. A file without one is an error.
  explicit RecordReader(std::string path);

  /// Moves to the next record, which must have as many fields as the first line. False at the end of the file.
  bool next();

  std::size_t field_count() const { return fields_.size(); }
  /// Whether records have `count` fields, apart from empty ones at the end. Later records are then held to that.
  bool has_fields(std::size_t count);
  /// The first fields of the records that follow, up to `count` of them.
  std::vector<std::string> peek(std::size_t count);

  /// Whether there is a header that names the columns, rather than numbering them.
  bool has_names() const { return !header_.empty(); }
  bool names(const Column& column) const { return find(column).has_value(); }
  /// If the header names all of `columns`, moves them to where it has them and returns true. If not they stay, and it
  /// is an error for the header to have one of them in another place. Case and punctuation do not count.
  bool locate(std::vector<Column>& columns) const;
  /// The same, but it is an error for the header to lack any of them.
  void require(std::vector<Column>& columns) const;

  std::string_view text(const Column& column) const { return fields_[column.index]; }
  /// Finite. The decimal mark is a point or a comma.
  double number(const Column& column) const;
  /// May end in ".0", as data frames write a column that has gaps.
  std::int64_t integer(const Column& column) const;
  /// 0 or 1.
  bool flag(const Column& column) const;

  [[noreturn]] void fail(const std::string& cause) const;
  /// Fails with the field's name and text, and what it should have been.
  [[noreturn]] void reject(const Column& column, const std::string& expected) const;

 private:
  struct Line {
    std::size_t number = 0;
    std::string text;
  };

  void skip_titles();
  void check_first_line();
  void read_header();
  std::optional<std::size_t> find(const Column& column) const;
  [[noreturn]] void fail_without(const Column& column) const;
  [[noreturn]] void fail_at(std::size_t line_number, const std::string& cause) const;
  bool read_line(std::string& line);
  bool read_ahead();
  bool read_fields();
  void split(Line& line, std::vector<std::string_view>& fields) const;

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  Line line_;
  std::deque<Line> ahead_;  // Lines that have been read but not split.
  std::size_t lines_read_ = 0;
  bool numbers_rows_ = false;
  std::size_t used_fields_ = SIZE_MAX;
  char separator_ = 0;
  std::vector<std::string_view> fields_;  // Views of `line_`.
  std::vector<std::string> header_;
};

}  // namespace example
