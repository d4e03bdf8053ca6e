// Numbers from text.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace example {

/// Nothing unless all of `text` is a number that fits. `base` is optional, and only for integers.
template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number value{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base...);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

}  // namespace example
