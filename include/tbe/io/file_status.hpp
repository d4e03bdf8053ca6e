// The result of a call on files.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "../error.hpp"

TBE_NAMESPACE_BEGIN

/// A Status whose message can also name files, tables and tensors.
class [[nodiscard]] FileStatus {
 public:
  FileStatus() = default;
  FileStatus(const Status& status) : status_(status) {}
  /// The message is that of `status`, and then `note`.
  FileStatus(const Status& status, std::string note)
      : status_(status), note_(std::make_shared<const std::string>(std::move(note))) {}

  // Cheap to copy. No move, which would leave half a message.
  FileStatus(const FileStatus&) = default;
  FileStatus& operator=(const FileStatus&) = default;

  bool ok() const { return status_.ok(); }
  Code code() const { return status_.code(); }
  std::string message() const { return status_.message() + note(); }
  /// What the plain form of the call throws.
  Error error() const { return Error(status_, note()); }

 private:
  std::string note() const { return note_ != nullptr ? *note_ : ""; }

  Status status_;
  std::shared_ptr<const std::string> note_;
};

/// Throws an Error unless `status` is ok. Without exceptions it prints the error and aborts.
TBE_DETAIL_ERROR_ABI inline void check(const FileStatus& status) {
  if (!status.ok()) detail::raise_error(status.error());
}

namespace detail::io {

/// A part of a message.
struct Words : std::string {
  Words(const char* words) : std::string(words) {}
  Words(const std::string& words) : std::string(words) {}
  template <class Integer, IfIntegers<Integer> = 0>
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

inline std::string quote(const std::string& name) { return '"' + name + '"'; }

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
