// From names known at run time to one of a list of types chosen at compile time.
#pragma once

#include "error.hpp"

TBE_NAMESPACE_BEGIN

/// A type's name at run time. It is the type's `static constexpr const char* tag`, unless this is specialised for it.
template <class T>
inline constexpr const char* tag_of = T::tag;
template <>
inline constexpr const char* tag_of<float> = "fp32";  ///< The name of `float`.
template <>
inline constexpr const char* tag_of<Half> = "fp16";  ///< The name of Half.
template <>
inline constexpr const char* tag_of<BFloat16> = "bf16";  ///< The name of BFloat16.
template <>
inline constexpr const char* tag_of<std::int32_t> = "int32";  ///< The name of `std::int32_t`.
template <>
inline constexpr const char* tag_of<std::int64_t> = "int64";  ///< The name of `std::int64_t`.
template <>
inline constexpr const char* tag_of<std::uint64_t> = "uint64";  ///< The name of `std::uint64_t`.

/// Carries a type as a value, so that a generic lambda can receive it.
template <class T>
struct Type {
  using type = T;  ///< The type that it carries.
};

/// One combination of types, such as an optimizer and an element type.
template <class... T>
struct Types {};

/// The names of a combination's types, in their order.
using Tags = std::vector<std::string_view>;

namespace detail {

template <class... T>
Tags tags_of(Types<T...> /*types*/) {
  return {tag_of<T>...};
}

template <class... T, class Function>
bool call_if_named(Types<T...> types, const Tags& tags, Function& function) {
  if (tags != tags_of(types)) return false;
  function(Type<T>{}...);
  return true;
}

inline std::string spell(const Tags& tags) {
  std::string text = "(";
  for (const std::string_view tag : tags) text.append(text.size() == 1 ? "" : ", ").append(tag);
  return text + ")";
}

}  // namespace detail

/// The combinations of types that a program compiles, among which it chooses by name at run time. Each is a Types.
template <class... Combinations>
struct Instantiations {
  /// The names of all the combinations, such as "(sgd, fp32) (adam, fp16)".
  static std::string names() {
    std::string text;
    (text.append(text.empty() ? "" : " ").append(detail::spell(detail::tags_of(Combinations{}))), ...);
    return text;
  }

  /// The form of `dispatch` that returns false, instead of throwing, if no combination has these names.
  template <class Function>
  [[nodiscard]] static bool try_dispatch(const Tags& tags, Function function) {
    return (detail::call_if_named(Combinations{}, tags, function) || ...);
  }

  /// Calls a function with the types of the combination that is named.
  /// @param tags The `tag_of` each type in the combination.
  /// @param function Receives a Type for each of them. It is compiled for every combination.
  /// @throws Error If no combination has these names. The message lists those that the program has.
  template <class Function>
  static void dispatch(const Tags& tags, Function function) {
    if (try_dispatch(tags, function)) return;
    detail::raise_error(
        Error(detail::invalid("this program was not compiled for "), detail::spell(tags) + "; it has " + names()));
  }
};

TBE_NAMESPACE_END
