// From names known at run time to one of a list of types chosen at compile time.
//
//   using Models = tbe::Instantiations<tbe::Types<tbe::Sgd, float>, tbe::Types<tbe::Adam, tbe::Half>>;
//   Models::dispatch({"adam", "fp16"}, [&](auto optimizer, auto table) {
//     train<typename decltype(optimizer)::type, typename decltype(table)::type>();
//   });
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "core/float16.hpp"
#include "core/status.hpp"
#include "error.hpp"

TBE_NAMESPACE_BEGIN

/// A type's name at run time: its `static constexpr const char* tag`, or a specialisation of this.
template <class T>
inline constexpr const char* tag_of = T::tag;
template <>
inline constexpr const char* tag_of<float> = "fp32";
template <>
inline constexpr const char* tag_of<Half> = "fp16";
template <>
inline constexpr const char* tag_of<BFloat16> = "bf16";
template <>
inline constexpr const char* tag_of<std::int32_t> = "int32";
template <>
inline constexpr const char* tag_of<std::int64_t> = "int64";

template <class T>
struct Type {
  using type = T;
};

/// One combination.
template <class... T>
struct Types {};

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

/// The combinations that a program compiles.
template <class... Combinations>
struct Instantiations {
  /// Such as "(sgd, fp32) (adam, fp16)".
  static std::string names() {
    std::string text;
    (text.append(text.empty() ? "" : " ").append(detail::spell(detail::tags_of(Combinations{}))), ...);
    return text;
  }

  /// Calls `function` with a Type for each member of the combination that `tags` name. False if it is not listed.
  template <class Function>
  [[nodiscard]] static bool try_dispatch(const Tags& tags, Function function) {
    return (detail::call_if_named(Combinations{}, tags, function) || ...);
  }

  /// The same, with an Error that names the missing combination and the listed ones.
  template <class Function>
  static void dispatch(const Tags& tags, Function function) {
    if (try_dispatch(tags, function)) return;
    detail::raise_error(
        Error(detail::invalid("this program was not compiled for "), detail::spell(tags) + "; it has " + names()));
  }
};

TBE_NAMESPACE_END
