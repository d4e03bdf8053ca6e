// Reading JSON that may hold anything, without exceptions.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/integers.hpp"
#include "messages.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

using Json = nlohmann::json;

/// Text that is not JSON gives a value that is no object.
TBE_DETAIL_COLD inline Json parse_json(const std::string& source) { return Json::parse(source, nullptr, false); }

TBE_DETAIL_COLD inline std::string dump_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

TBE_DETAIL_COLD inline bool is_utf8(const std::string& name) {
  const Json value = name;
  return dump_json(value) == value.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

/// A value in a JSON document. Reading it as what it is not gives a default, and notes the first such key in `bad_key`.
class Field {
 public:
  /// Two of these can be added.
  static constexpr std::int64_t largest_count = (std::int64_t{1} << 62) - 1;

  Field(const Json& document, std::string& bad_key) : Field(&document, "(top level)", &bad_key) {}

  bool exists() const { return value_ != nullptr; }
  const std::string& key() const { return key_; }

  Field operator[](const std::string& key) const {
    if (!expect(exists() && value_->is_object())) return {nullptr, key, bad_key_};
    const auto found = value_->find(key);
    return {found == value_->end() ? nullptr : &*found, key, bad_key_};
  }

  std::vector<Field> members() const {
    std::vector<Field> fields;
    if (!expect(exists() && value_->is_object())) return fields;
    for (auto member = value_->begin(); member != value_->end(); ++member)
      fields.push_back({&*member, member.key(), bad_key_});
    return fields;
  }

  std::vector<Field> elements() const {
    std::vector<Field> fields;
    if (!expect(exists() && value_->is_array())) return fields;
    for (const Json& element : *value_) fields.push_back({&element, key_, bad_key_});
    return fields;
  }

  std::string string() const { return expect(exists() && value_->is_string()) ? value_->get<std::string>() : ""; }
  bool boolean() const { return expect(exists() && value_->is_boolean()) && value_->get<bool>(); }

  std::int64_t integer(std::int64_t least = 0, std::int64_t most = largest_count) const {
    if (!expect(exists() && value_->is_number_integer())) return least;
    const std::int64_t number = value_->is_number_unsigned() ? saturate<std::int64_t>(value_->get<std::uint64_t>())
                                                             : value_->get<std::int64_t>();
    return expect(number >= least && number <= most) ? number : least;
  }

  int small_integer() const { return static_cast<int>(integer(0, std::numeric_limits<int>::max())); }

  float real() const {
    const double number = expect(exists() && value_->is_number()) ? value_->get<double>() : 0;
    return expect(std::abs(number) <= std::numeric_limits<float>::max()) ? static_cast<float>(number) : 0;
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
  Field(const Json* value, std::string key, std::string* bad_key)
      : value_(value), key_(std::move(key)), bad_key_(bad_key) {}

  const Json* value_;
  std::string key_;
  std::string* bad_key_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
