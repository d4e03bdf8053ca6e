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
    : path_(std::move(path)), file_(path_, std::ios::binary), line_(longest_line + 1) {
  if (!file_) throw std::runtime_error(path_ + ": cannot open: " + std::strerror(errno));
  if (!read_filled_line()) throw std::runtime_error(path_ + ": the file is empty");
  if (std::any_of(fields_.begin(), fields_.end(), is_number)) return;
  if (fields_.size() == 1) fail("no tab, comma or semicolon: the file must start with its header or first record");
  header_.assign(fields_.begin(), fields_.end());
  if (!next()) throw std::runtime_error(path_ + ": the file has a header but no records");
}

bool RecordReader::next() {
  const std::size_t expected = fields_.size();
  if (!read_filled_line()) return false;
  if (fields_.size() != expected) {
    fail("expected " + std::to_string(expected) + " fields, as on the first line, but found " +
         std::to_string(fields_.size()));
  }
  return true;
}

void RecordReader::check_header(const Column& column) const {
  for (std::size_t index = 0; index < header_.size(); ++index) {
    if (index != column.index && strcasecmp(header_[index].c_str(), column.name.c_str()) == 0) {
      throw std::runtime_error(path_ + ": the header has " + column.name + " in column " + std::to_string(index + 1) +
                               ", but it must be column " + std::to_string(column.index + 1));
    }
  }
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

/// A line of separators alone counts as blank: that is how a spreadsheet saves an empty row.
bool RecordReader::read_filled_line() {
  while (true) {
    file_.getline(line_.data(), static_cast<std::streamsize>(line_.size()));
    if (file_.bad()) throw std::runtime_error(path_ + ": cannot read: " + std::strerror(errno));
    if (file_.gcount() == 0) return false;
    ++line_number_;

    const std::size_t newline = file_.good() ? 1 : 0;
    std::string_view line(line_.data(), static_cast<std::size_t>(file_.gcount()) - newline);
    if (line.substr(0, byte_order_mark.size()) == byte_order_mark) line.remove_prefix(byte_order_mark.size());
    while (!line.empty() && line.back() == '\r') line.remove_suffix(1);
    if (line.find('\0') != line.npos) fail("a NUL byte: the file is UTF-16, compressed or binary; save it as UTF-8");
    if (line.find('\r') != line.npos) fail("a CR inside the line; save the file with LF or CRLF line ends");
    if (file_.fail()) fail("the line is longer than " + std::to_string(longest_line) + " bytes");
    if (line.find_first_not_of(" \t,;|\"") == line.npos) continue;

    if (separator_ == 0) {
      const std::size_t first = line.find_first_of("\t,;|");
      separator_ = first == line.npos ? '\t' : line[first];
    }
    char* const begin = line_.data() + (line.data() - line_.data());
    split(begin, begin + line.size());
    return true;
  }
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
