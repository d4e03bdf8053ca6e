// JSON text, written and parsed.
//
// nlohmann/json reads and writes the tokens, but its documents are not used. They take up to 70 times the size of their
// text, and their destructor allocates, which ends the program when memory has run out.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "../file_status.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// The text of one value.
class Json {
 public:
  Json() = default;

  /// A number, a boolean or a string.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_convertible_v<const T&, std::string>, int> = 0>
  Json(const T& scalar) : text_(dump(scalar)) {}

  template <class T>
  Json(const std::vector<T>& elements) : text_("[") {
    for (const T& element : elements) text_.append(text_.size() > 1 ? "," : "").append(Json(element).text_);
    text_ += ']';
  }

  template <class T>
  Json(const std::map<std::string, T>& members) : text_("{") {
    for (const auto& [key, value] : members)
      text_.append(text_.size() > 1 ? "," : "").append(dump(key)).append(":").append(Json(value).text_);
    text_ += '}';
  }

  const std::string& text() const { return text_; }

 private:
  TBE_DETAIL_COLD static std::string dump(const nlohmann::json& scalar) {
    return scalar.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  std::string text_ = "null";
};

using JsonObject = std::map<std::string, Json>;

TBE_DETAIL_COLD inline bool is_utf8(const std::string& name) {
  return Json(name).text() == nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

inline constexpr int deepest_json = 32;
inline constexpr std::int64_t most_json_values = 1'000'000;

/// A parsed text, as its values in order: each array or object is followed by what it holds.
class JsonDocument {
 public:
  enum class Kind : std::uint8_t { null, boolean, integer, real, string, array, object };

  /// A part of the document's strings.
  struct Chars {
    std::uint32_t begin;
    std::uint32_t size;
  };

  struct Value {
    Kind kind;
    std::uint32_t extent;  // Itself and all that it holds.
    Chars key;
    union {
      std::int64_t integer;  // Also of a boolean.
      double real;
      Chars string;
    };
  };

  /// Returns "" or, to follow "its header", why it is refused. `source` is shorter than 4 GiB.
  TBE_DETAIL_COLD std::string parse(std::string source) {
    std::int64_t count = 0;
    if (std::string excess = measure(source, count); !excess.empty()) return excess;
    values_.reserve(static_cast<std::size_t>(count));
    strings_.reserve(source.size());
    Builder builder{values_, strings_};
    // The parser would take a zero byte for the end.
    const bool valid = source.find('\0') == std::string::npos && nlohmann::json::sax_parse(source, &builder);
    return valid && root().kind == Kind::object ? "" : "is not a JSON object";
  }

  const Value& root() const { return values_[0]; }
  std::string_view operator[](Chars chars) const { return {strings_.data() + chars.begin, chars.size}; }

 private:
  /// Applies the limits before any memory is spent. It also turns line ends and tabs into spaces, since the parser's
  /// own message of an error would take eight bytes for each.
  static std::string measure(std::string& source, std::int64_t& count) {
    int depth = 0;
    bool in_string = false;
    count = 1;
    for (char *at = source.data(), *end = at + source.size(); at < end; ++at) {
      if (*at == '"') in_string = !in_string;
      if (in_string) {
        if (*at == '\\') ++at;
        continue;
      }
      const bool opens = *at == '[' || *at == '{';
      if (opens && ++depth > deepest_json) return text("is nested deeper than the limit of ", deepest_json);
      if ((opens || *at == ',') && ++count > most_json_values)
        return text("has more values than the limit of ", most_json_values);
      if (*at == ']' || *at == '}') --depth;
      if (*at == '\n' || *at == '\r' || *at == '\t') *at = ' ';
    }
    return "";
  }

  /// Takes the events of nlohmann's parser.
  struct Builder {
    std::vector<Value>& values;
    std::string& strings;
    std::vector<std::size_t> unclosed{};
    Chars next_key{};

    bool null() { return add(Kind::null, 0); }
    bool boolean(bool value) { return add(Kind::boolean, value ? 1 : 0); }
    bool number_integer(std::int64_t value) { return add(Kind::integer, value); }
    bool number_unsigned(std::uint64_t value) { return add(Kind::integer, saturate<std::int64_t>(value)); }
    bool number_float(double value, const std::string& /*text*/) {
      add(Kind::real, 0);
      values.back().real = value;
      return true;
    }
    bool string(const std::string& value) {
      add(Kind::string, 0);
      values.back().string = keep(value);
      return true;
    }
    bool key(const std::string& value) {
      next_key = keep(value);
      return true;
    }
    bool start_object(std::size_t /*size*/) { return open(Kind::object); }
    bool start_array(std::size_t /*size*/) { return open(Kind::array); }
    bool end_object() { return end_array(); }
    bool end_array() {
      values[unclosed.back()].extent = static_cast<std::uint32_t>(values.size() - unclosed.back());
      unclosed.pop_back();
      return true;
    }
    template <class Bytes>
    bool binary(const Bytes& /*bytes*/) {
      return false;
    }
    template <class Cause>
    bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Cause& /*cause*/) {
      return false;
    }

    bool add(Kind kind, std::int64_t integer) {
      values.push_back({kind, 1, next_key, {integer}});
      return true;
    }
    bool open(Kind kind) {
      unclosed.push_back(values.size());
      return add(kind, 0);
    }
    Chars keep(const std::string& value) {
      strings += value;
      return {static_cast<std::uint32_t>(strings.size() - value.size()), static_cast<std::uint32_t>(value.size())};
    }
  };

  std::vector<Value> values_;
  std::string strings_;
};

/// A value in a JSON document. Reading it as what it is not gives a default, and notes the first such key in `bad_key`.
class Field {
  using Kind = JsonDocument::Kind;
  using Value = JsonDocument::Value;

 public:
  static constexpr std::int64_t largest_count = (std::int64_t{1} << 62) - 1;  // Two of these can be added.

  Field(const JsonDocument& document, std::string& bad_key)
      : document_(&document), value_(&document.root()), bad_key_(&bad_key) {}

  bool exists() const { return value_ != nullptr; }
  bool is_null() const { return exists() && value_->kind == Kind::null; }
  std::string key() const { return std::string(key_); }

  /// `key` must outlast the result.
  Field operator[](std::string_view key) const {
    if (is(Kind::object)) {
      for (const Value* member = value_ + 1; member != value_ + value_->extent; member += member->extent)
        if ((*document_)[member->key] == key) return with(member, key);
    }
    return with(nullptr, key);
  }

  // These two end early once any key is bad.
  template <class Visit>
  void each_member(const Visit& visit) const {
    for (const Value* next = is(Kind::object) ? value_ + 1 : nullptr; holds(next); next += next->extent)
      visit(with(next, (*document_)[next->key]));
  }
  template <class Visit>
  void each_element(const Visit& visit) const {
    for (const Value* next = is(Kind::array) ? value_ + 1 : nullptr; holds(next); next += next->extent)
      visit(with(next, key_));
  }

  std::string string() const { return is(Kind::string) ? std::string((*document_)[value_->string]) : ""; }
  bool boolean() const { return is(Kind::boolean) && value_->integer != 0; }

  std::int64_t integer(std::int64_t least = 0, std::int64_t most = largest_count) const {
    return is(Kind::integer) && expect(value_->integer >= least && value_->integer <= most) ? value_->integer : least;
  }

  int small_integer() const { return static_cast<int>(integer(0, std::numeric_limits<int>::max())); }

  float real() const {
    if (exists() && value_->kind == Kind::integer) return static_cast<float>(value_->integer);
    const bool fits = is(Kind::real) && expect(std::abs(value_->real) <= std::numeric_limits<float>::max());
    return fits ? static_cast<float>(value_->real) : 0;
  }

  bool expect(bool is_right) const {
    if (!is_right && bad_key_->empty()) *bad_key_ = quote(key_);
    return is_right;
  }

 private:
  bool is(Kind kind) const { return expect(exists() && value_->kind == kind); }
  bool holds(const Value* next) const { return bad_key_->empty() && next != value_ + value_->extent; }

  Field with(const Value* value, std::string_view key) const {
    Field other = *this;
    other.value_ = value;
    other.key_ = key;
    return other;
  }

  const JsonDocument* document_;
  const Value* value_;
  std::string_view key_ = "(top level)";
  std::string* bad_key_;
};

TBE_DETAIL_IO_NAMESPACE_END
