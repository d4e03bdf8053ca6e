// Reading a JSON document that may hold anything, without exceptions.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "../../core/config.hpp"
#include "json.hpp"
#include "messages.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// A value in a JSON document. Reading it as what it is not gives a default, and notes the first such key in `bad_key`.
class Field {
  using Kind = JsonDocument::Kind;
  using Value = JsonDocument::Value;

 public:
  /// Two of these can be added.
  static constexpr std::int64_t largest_count = (std::int64_t{1} << 62) - 1;

  Field(const JsonDocument& document, std::string& bad_key)
      : document_(&document), value_(&document.root()), bad_key_(&bad_key) {}

  bool exists() const { return value_ != nullptr; }
  bool is_null() const { return exists() && value_->kind == Kind::null; }
  std::string key() const { return std::string(key_); }

  /// `key` must outlast the result.
  Field operator[](std::string_view key) const {
    if (is(Kind::object)) {
      for (const Value* member = value_ + 1; member != value_ + value_->extent; member += member->extent) {
        if ((*document_)[member->key] == key) return with(member, key);
      }
    }
    return with(nullptr, key);
  }

  /// What an object or an array holds, for one loop. That ends early once any key is bad.
  class Children;
  Children members() const;
  Children elements() const;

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

  /// The place of this string in `names`.
  template <class Names>
  int choice(const Names& names) const {
    const std::string given = string();
    int place = 0;
    for (const char* name : names) {
      if (given == name) return place;
      ++place;
    }
    expect(false);
    return 0;
  }

  bool expect(bool holds) const {
    if (!holds && bad_key_->empty()) *bad_key_ = quote(key_);
    return holds;
  }

 private:
  bool is(Kind kind) const { return expect(exists() && value_->kind == kind); }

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

class Field::Children {
 public:
  Children(const Field& parent, Kind kind) : parent_(parent), next_(parent.is(kind) ? parent.value_ + 1 : nullptr) {}

  Children begin() const { return *this; }
  Children end() const { return *this; }
  bool operator!=(const Children& /*end*/) const {
    return parent_.bad_key_->empty() && next_ != parent_.value_ + parent_.value_->extent;
  }
  void operator++() { next_ += next_->extent; }
  Field operator*() const {
    return parent_.with(next_, parent_.value_->kind == Kind::array ? parent_.key_ : (*parent_.document_)[next_->key]);
  }

 private:
  Field parent_;
  const Value* next_;
};

inline Field::Children Field::members() const { return {*this, Kind::object}; }
inline Field::Children Field::elements() const { return {*this, Kind::array}; }

}  // namespace detail::io
TBE_NAMESPACE_END
