#include "common/record_reader.hpp"

#include <algorithm>
#include <cctype>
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
constexpr std::string_view separators = "\t,;|";

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  return text;
}

bool is_number(std::string_view text) { return parse_number<double>(text).has_value(); }

/// A name's letters and digits in lower case, without a type such as the ":token" of "user_id:token".
std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char letter : name.substr(0, name.find(':'))) {
    const auto code = static_cast<unsigned char>(letter);
    if (std::isalnum(code) != 0) plain.push_back(static_cast<char>(std::tolower(code)));
  }
  return plain;
}

/// Whether these count up from `first`, after some prefix: "0, 1, 2" from pandas, "V1, V2, V3" from R.
bool counts_from(char first, const std::vector<std::string_view>& names) {
  if (names[0].empty() || names[0].back() != first) return false;
  const std::string prefix(names[0].substr(0, names[0].size() - 1));
  int number = first - '0';
  return !is_number(prefix) && std::all_of(names.begin(), names.end(), [&](std::string_view name) {
    return name == prefix + std::to_string(number++);
  });
}

/// The character that Excel's line `sep=;` names, or 0 for any other line.
char named_separator(std::string_view line) {
  if (line.front() == '"') line.remove_prefix(1);
  return line.size() > 4 && line[3] == '=' && plain_name(line.substr(0, 3)) == "sep" ? line[4] : '\0';
}

/// Text that is alone on its line. If it starts with a digit it may be a damaged record, which must not be skipped.
bool is_title(const std::vector<std::string_view>& fields) {
  const auto is_filled = [](std::string_view field) { return !field.empty(); };
  const auto text = std::find_if(fields.begin(), fields.end(), is_filled);
  return text != fields.end() && std::isdigit(static_cast<unsigned char>(text->front())) == 0 &&
         std::none_of(text + 1, fields.end(), is_filled);
}

}  // namespace

RecordReader::RecordReader(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb"), std::fclose) {
  if (!file_) throw std::runtime_error(path_ + ": cannot open: " + std::strerror(errno));
  if (!read_ahead()) throw std::runtime_error(path_ + ": the file is empty");
  skip_titles();
  check_first_line();
  read_header();
}

void RecordReader::skip_titles() {
  char named = 0;
  while (!ahead_.empty() || read_ahead()) {
    const auto& [number, line] = ahead_.front();
    if (const char separator = named_separator(line); separator != 0) {
      if (separators.find(separator) == std::string_view::npos)
        fail_at(number, "this sep= line must name a tab, a comma, a semicolon or a vertical bar");
      named = separator;
      ahead_.pop_front();
      continue;
    }
    const std::size_t first = line.find_first_of(separators);
    separator_ = named != 0 ? named : first == std::string::npos ? '\t' : line[first];
    read_fields();
    if (!is_title(fields_)) return;
  }
  throw std::runtime_error(path_ + ": no line has fields with a tab, a comma or a semicolon between them");
}

/// A title of several fields cannot be told from a damaged header or record, so it is named and not skipped.
void RecordReader::check_first_line() {
  if (fields_.size() == 1) fail("no tab, comma or semicolon between fields; if this line is a title, remove it");
  if (ahead_.empty() && !read_ahead()) return;
  Line following = ahead_.front();
  std::vector<std::string_view> fields;
  split(following, fields);
  const std::string other = "line " + std::to_string(following.number);
  if (fields.size() != fields_.size()) {
    fail("this line has " + std::to_string(fields_.size()) + " fields, but " + other + " has " +
         std::to_string(fields.size()) + "; if this line is a title, remove it");
  }
  if (std::none_of(fields.begin(), fields.end(), is_number))
    fail(other + " holds no number, so it is no record; keep one line of header, and remove any title or units");
}

void RecordReader::read_header() {
  const bool has_number = std::any_of(fields_.begin(), fields_.end(), is_number);
  const bool unnamed_first = fields_[0].empty() || fields_[0] == "Unnamed: 0";
  std::vector<std::string_view> labels(fields_.begin() + (unnamed_first ? 1 : 0), fields_.end());
  while (labels.back().empty() && labels.size() > 1) labels.pop_back();
  // A short record may well be "1, 2, 3".
  const bool numbered = counts_from('0', labels) || (counts_from('1', labels) && (!has_number || labels.size() > 4));
  if (has_number && !numbered) return;
  if (has_number && !unnamed_first && labels.size() < 4)
    fail("this line could be a record, or the numbers of the columns: remove it, or put a header above it");
  if (!numbered) header_.assign(labels.begin(), labels.end());
  numbers_rows_ = unnamed_first;
  if (numbers_rows_) fields_.erase(fields_.begin());
  if (!next()) throw std::runtime_error(path_ + ": the file has a header but no records");
}

bool RecordReader::next() {
  const std::size_t expected = fields_.size();
  if (!read_fields()) return false;
  if (fields_.size() != expected) {
    fail("expected " + std::to_string(expected) + " fields, as on the first line, but found " +
         std::to_string(fields_.size()));
  }
  if (used_fields_ < expected && !has_fields(used_fields_))
    fail("expected nothing after field " + std::to_string(used_fields_) + ", as in the first record");
  return true;
}

bool RecordReader::has_fields(std::size_t count) {
  std::size_t filled = fields_.size();
  while (filled > count && fields_[filled - 1].empty()) --filled;
  if (filled == count) used_fields_ = count;
  return filled == count;
}

std::vector<std::string> RecordReader::peek(std::size_t count) {
  std::vector<std::string> fields;
  while (fields.size() < count && (fields.size() < ahead_.size() || read_ahead())) {
    const std::string& line = ahead_[fields.size()].text;
    std::string field = line.substr(0, line.find(separator_));
    field.erase(std::remove(field.begin(), field.end(), '"'), field.end());
    fields.emplace_back(trimmed(field));
  }
  return fields;
}

std::optional<std::size_t> RecordReader::find(const Column& column) const {
  std::vector<std::string> wanted{column.name};
  wanted.insert(wanted.end(), column.other_names.begin(), column.other_names.end());
  for (const std::string& name : wanted) {
    const auto matches = [&](const std::string& own) { return plain_name(own) == plain_name(name); };
    const auto named = std::find_if(header_.begin(), header_.end(), matches);
    if (named == header_.end()) continue;
    if (std::any_of(named + 1, header_.end(), matches))
      throw std::runtime_error(path_ + ": the header has more than one column " + *named);
    return named - header_.begin();
  }
  return std::nullopt;
}

void RecordReader::fail_without(const Column& column) const {
  std::string wanted = column.name;
  for (const std::string& name : column.other_names) wanted += " or " + name;
  throw std::runtime_error(path_ + ": the header has no column " + wanted +
                           "; if that line is no header but a title, remove it");
}

bool RecordReader::locate(std::vector<Column>& columns) const {
  const auto is_named = [&](const Column& column) { return names(column); };
  const auto stays = [&](const Column& column) { return find(column).value_or(column.index) == column.index; };
  if (!std::all_of(columns.begin(), columns.end(), is_named) && std::all_of(columns.begin(), columns.end(), stays))
    return false;
  require(columns);
  return true;
}

void RecordReader::require(std::vector<Column>& columns) const {
  for (Column& column : columns) {
    const std::optional<std::size_t> index = find(column);
    if (!index) fail_without(column);
    column.index = *index;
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

void RecordReader::fail(const std::string& cause) const { fail_at(line_.number, cause); }

void RecordReader::fail_at(std::size_t line_number, const std::string& cause) const {
  throw std::runtime_error(path_ + ":" + std::to_string(line_number) + ": " + cause);
}

void RecordReader::reject(const Column& column, const std::string& expected) const {
  constexpr std::size_t longest_quote = 40;
  fail(column.name + " (field " + std::to_string(column.index + (numbers_rows_ ? 2 : 1)) + ") is '" +
       std::string(text(column).substr(0, longest_quote)) + "', but must be " + expected);
}

/// A line ends in LF, CRLF or CR.
bool RecordReader::read_line(std::string& line) {
  std::FILE* const file = file_.get();
  const auto refuse = [&](const std::string& cause) { fail_at(lines_read_, cause); };
  line.clear();
  ++lines_read_;
  int byte = 0;
  while ((byte = getc_unlocked(file)) != EOF && byte != '\n' && byte != '\r') {
    if (byte == 0) refuse("a NUL byte: the file is UTF-16, compressed or binary; save it as UTF-8");
    if (line.size() == longest_line) refuse("the line is longer than " + std::to_string(longest_line) + " bytes");
    line.push_back(static_cast<char>(byte));
  }
  if (byte == '\r' && (byte = getc_unlocked(file)) != '\n') std::ungetc(byte, file);
  if (std::ferror(file) != 0) throw std::runtime_error(path_ + ": cannot read: " + std::strerror(errno));
  if (line.compare(0, byte_order_mark.size(), byte_order_mark) == 0) line.erase(0, byte_order_mark.size());
  return byte != EOF || !line.empty();
}

bool RecordReader::read_ahead() {
  std::string line;
  // A line of separators alone counts as blank: that is how a spreadsheet saves an empty row.
  do {
    if (!read_line(line)) return false;
  } while (line.find_first_not_of(" \t,;|\"") == std::string::npos);
  ahead_.push_back({lines_read_, std::move(line)});
  return true;
}

bool RecordReader::read_fields() {
  if (ahead_.empty() && !read_ahead()) return false;
  line_ = std::move(ahead_.front());
  ahead_.pop_front();
  split(line_, fields_);
  if (numbers_rows_) fields_.erase(fields_.begin());
  return true;
}

/// Removes quotes in place, since a field only gets shorter by it.
void RecordReader::split(Line& line, std::vector<std::string_view>& fields) const {
  fields.clear();
  const char* const end = line.text.data() + line.text.size();
  for (char* at = line.text.data();; ++at) {
    while (at != end && *at == ' ') ++at;
    char* const field = at;
    char* written = at;
    if (at != end && *at == '"') {
      for (++at;; *written++ = *at++) {
        if (at == end)
          fail_at(line.number, "field " + std::to_string(fields.size() + 1) + " opens a quote that never closes");
        if (*at == '"' && (++at == end || *at != '"')) break;  // Two quotes stand for one.
      }
    }
    while (at != end && *at != separator_) *written++ = *at++;
    fields.push_back(trimmed({field, static_cast<std::size_t>(written - field)}));
    if (at == end) return;
  }
}

}  // namespace example
