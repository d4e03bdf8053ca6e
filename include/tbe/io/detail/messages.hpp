// The words of a FileStatus.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include "../../core/config.hpp"
#include "../file_status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// A part of a message.
struct Words : std::string {
  Words(const char* words) : std::string(words) {}
  Words(const std::string& words) : std::string(words) {}
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  Words(Integer number) : std::string(std::to_string(number)) {}
  /// With the fewest digits that tell it from any other.
  Words(float number) : std::string(32, '\0') {
    int digits = 0;
    int length = 0;
    do {
      length = std::snprintf(data(), size(), "%.*g", ++digits, static_cast<double>(number));
    } while (digits < 9 && std::strtof(c_str(), nullptr) != number);
    resize(static_cast<std::size_t>(length));
  }
};

TBE_DETAIL_COLD inline std::string join(std::initializer_list<Words> parts) {
  std::string joined;
  for (const Words& part : parts) joined += part;
  return joined;
}

template <class... Parts>
TBE_DETAIL_COLD std::string text(const Parts&... parts) {
  return join({Words(parts)...});
}

/// Cuts short a name that is too long to be a real one, since a damaged file can make it megabytes.
inline std::string quote(std::string_view name) {
  constexpr std::size_t longest = 300;
  return text("\"", std::string(name.substr(0, longest)), name.size() > longest ? "...\"" : "\"");
}

template <class... Parts>
FileStatus bad_file(const std::string& path, const Parts&... cause) {
  return {Status(Code::bad_file, "cannot load"), text(" ", path, ": ", cause...)};
}

template <class... Parts>
FileStatus cannot_save(Code code, const std::string& path, const Parts&... cause) {
  return {Status(code, "cannot save"), text(" ", path, ": ", cause...)};
}

}  // namespace detail::io
TBE_NAMESPACE_END
