#include "common/record_reader.hpp"

#include <strings.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "common/numbers.hpp"

namespace example {
namespace {

constexpr std::size_t longest_line = 65535;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  return text;
}

bool is_number(std::string_view text) { return parse_number<double>(text).has_value(); }

}  // namespace

RecordReader::RecordReader(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb"), std::fclose) {
  if (!file_) throw std::runtime_error(path_ + ": cannot open: " + std::strerror(errno));
  if (!read_fields()) throw std::runtime_error(path_ + ": the file is empty");
  if (std::any_of(fields_.begin(), fields_.end(), is_number)) return;
  if (fields_.size() == 1) fail("no tab, comma or semicolon: the file must start with its header or first record");
  header_.assign(fields_.begin(), fields_.end());
  if (!next()) throw std::runtime_error(path_ + ": the file has a header but no records");
}

bool RecordReader::next() {
  const std::size_t expected = fields_.size();
  if (!read_fields()) return false;
  if (fields_.size() != expected) {
    fail("expected " + std::to_string(expected) + " fields, as on the first line, but found " +
         std::to_string(fields_.size()));
  }
  return true;
}

bool RecordReader::locate(std::vector<Column>& columns) const {
  std::vector<Column> located = columns;
  std::string missing;
  bool moved = false;
  for (Column& column : located) {
    const auto named = std::find_if(header_.begin(), header_.end(), [&](const std::string& name) {
      return strcasecmp(name.c_str(), column.name.c_str()) == 0;
    });
    if (named == header_.end()) {
      missing = column.name;
      continue;
    }
    const auto index = static_cast<std::size_t>(named - header_.begin());
    moved = moved || index != column.index;
    column.index = index;
  }
  if (moved && !missing.empty()) throw std::runtime_error(path_ + ": the header has no column " + missing);
  columns = located;
  return missing.empty();
}

double RecordReader::number(const Column& column) const {
  std::string digits(text(column));
  std::replace(digits.begin(), digits.end(), ',', '.');
  const auto value = parse_number<double>(digits);
  if (!value || !std::isfinite(*value)) reject(column, "a finite number");
  return *value;
}

std::int64_t RecordReader::integer(const Column& column) const {
  std::string_view digits = text(column);
  if (digits.size() > 2 && digits.substr(digits.size() - 2) == ".0") digits.remove_suffix(2);
  const auto value = parse_number<std::int64_t>(digits);
  if (!value) reject(column, "a whole number of at most 64 bits, in plain digits");
  return *value;
}

bool RecordReader::flag(const Column& column) const {
  const double value = parse_number<double>(text(column)).value_or(-1);
  if (value != 0 && value != 1) reject(column, "0 or 1");
  return value == 1;
}

void RecordReader::fail(const std::string& cause) const {
  throw std::runtime_error(path_ + ":" + std::to_string(line_number_) + ": " + cause);
}

void RecordReader::reject(const Column& column, const std::string& expected) const {
  constexpr std::size_t longest_quote = 40;
  fail(column.name + " (field " + std::to_string(column.index + 1) + ") is '" +
       std::string(text(column).substr(0, longest_quote)) + "', but must be " + expected);
}

/// A line ends in LF, CRLF or CR.
bool RecordReader::read_line() {
  std::FILE* const file = file_.get();
  line_.clear();
  ++line_number_;
  int byte = 0;
  while ((byte = getc_unlocked(file)) != EOF && byte != '\n' && byte != '\r') {
    if (byte == 0) fail("a NUL byte: the file is UTF-16, compressed or binary; save it as UTF-8");
    if (line_.size() == longest_line) fail("the line is longer than " + std::to_string(longest_line) + " bytes");
    line_.push_back(static_cast<char>(byte));
  }
  if (byte == '\r' && (byte = getc_unlocked(file)) != '\n') std::ungetc(byte, file);
  if (std::ferror(file) != 0) throw std::runtime_error(path_ + ": cannot read: " + std::strerror(errno));
  if (line_.compare(0, byte_order_mark.size(), byte_order_mark) == 0) line_.erase(0, byte_order_mark.size());
  return byte != EOF || !line_.empty();
}

bool RecordReader::read_fields() {
  // A line of separators alone counts as blank: that is how a spreadsheet saves an empty row.
  do {
    if (!read_line()) return false;
  } while (line_.find_first_not_of(" \t,;|\"") == std::string::npos);
  if (separator_ == 0) {
    const std::size_t first = line_.find_first_of("\t,;|");
    separator_ = first == std::string::npos ? '\t' : line_[first];
  }
  split(line_.data(), line_.data() + line_.size());
  return true;
}

/// Removes quotes in place, since a field only gets shorter by it.
void RecordReader::split(char* at, const char* end) {
  fields_.clear();
  for (;; ++at) {
    while (at != end && *at == ' ') ++at;
    char* const field = at;
    char* written = at;
    if (at != end && *at == '"') {
      for (++at;; *written++ = *at++) {
        if (at == end) fail("field " + std::to_string(fields_.size() + 1) + " opens a quote that never closes");
        if (*at == '"' && (++at == end || *at != '"')) break;  // Two quotes stand for one.
      }
    }
    while (at != end && *at != separator_) *written++ = *at++;
    fields_.push_back(trimmed({field, static_cast<std::size_t>(written - field)}));
    if (at == end) return;
  }
}

}  // namespace example
