// The members of a JSON object, listed once for both reading and writing.
#pragma once

#include <charconv>

#include "json.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Each call reads one member into a variable, or writes it from that. Only reading checks any bounds.
class JsonForm {
 public:
  explicit JsonForm(const Field& from) : from_(from) {}
  explicit JsonForm(JsonObject& to) : to_(&to) {}

  bool reads() const { return from_.has_value(); }
  bool expect(const char* key, bool holds) const { return !from_ || (*from_)[key].expect(holds); }

  /// For a member that a file may lack. It is written only if `is_wanted`.
  JsonForm optional(bool is_wanted = true) const {
    JsonForm form = *this;
    form.is_optional_ = true;
    form.to_ = is_wanted ? to_ : nullptr;
    return form;
  }

  template <class T>
  void integer(const char* key, T& value, std::int64_t least = 0,
               std::int64_t most = sizeof(T) == 8 ? Field::largest_count : INT32_MAX) const {
    member(key, value, [&](const Field& field) { value = static_cast<T>(field.integer(least, most)); });
  }
  template <class T>
  void real(const char* key, T& value) const {
    member(key, static_cast<float>(value), [&](const Field& field) { value = field.real(); });
  }
  template <class T>
  void boolean(const char* key, T& value) const {
    member(key, value != T{}, [&](const Field& field) { value = field.boolean(); });
  }
  /// One that is left out while it is false.
  void flag(const char* key, bool& value) const { optional(value).boolean(key, value); }
  void string(const char* key, std::string& value) const {
    member(key, value, [&](const Field& field) { value = field.string(); });
  }

  void hex(const char* key, std::uint64_t& value) const {
    member(key, to_hex(value), [&](const Field& field) {
      const std::string digits = field.string();
      std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
      field.expect(to_hex(value) == digits);
    });
  }

  /// `names` are in the order of the enumeration.
  template <class Enum>
  void choice(const char* key, Enum& value, std::initializer_list<const char*> names) const {
    member(key, names.begin()[min(static_cast<std::size_t>(value), names.size() - 1)], [&](const Field& field) {
      const auto found = std::find(names.begin(), names.end(), field.string());
      if (field.expect(found != names.end())) value = static_cast<Enum>(found - names.begin());
    });
  }

  /// Calls `describe(form)` with that of a member which is an object.
  template <class Describe>
  void object(const char* key, const Describe& describe) const {
    JsonObject own;
    if (to_ != nullptr) describe(JsonForm(own));
    member(key, own, [&](const Field& field) { describe(JsonForm(field)); });
  }

  /// The same with `describe(form, element)`, for an array of at most `most` objects.
  template <class T, class Describe>
  void objects(const char* key, std::vector<T>& elements, std::int64_t most, const Describe& describe) const {
    std::vector<Json> written;
    for (std::size_t place = 0; to_ != nullptr && place < elements.size(); ++place) {
      JsonObject own;
      describe(JsonForm(own), elements[place]);
      written.emplace_back(own);
    }
    array(key, written, [&](const Field& element) {
      if (element.expect(size_of(elements) < most)) describe(JsonForm(element), elements.emplace_back());
    });
  }

  template <class Elements, class ReadElement>
  void array(const char* key, const Elements& written, const ReadElement& read) const {
    member(key, written, [&](const Field& field) { field.each_element(read); });
  }

  template <class T, class Read>
  void member(const char* key, const T& written, const Read& read) const {
    if (to_ != nullptr) (*to_)[key] = written;
    if (from_ && (!is_optional_ || (*from_)[key].exists())) read((*from_)[key]);
  }

 private:
  std::optional<Field> from_;
  JsonObject* to_ = nullptr;
  bool is_optional_ = false;
};

TBE_DETAIL_IO_NAMESPACE_END
