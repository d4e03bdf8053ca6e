// The result of a call on files, and its words.
#pragma once

#include <initializer_list>

#include "../error.hpp"

TBE_NAMESPACE_BEGIN

/// A Status whose message can also name files, tables and tensors.
class [[nodiscard]] FileStatus {
 public:
  /// Success.
  FileStatus() = default;
  /// A status with the code and the message of `status`.
  FileStatus(const Status& status) : status_(status) {}
  /// A status whose message is that of `status`, and then `note`.
  FileStatus(const Status& status, std::string note)
      : status_(status), note_(std::make_shared<const std::string>(std::move(note))) {}

  /// Shares the other's message. There is no move, which would leave half a message.
  FileStatus(const FileStatus&) = default;
  /// Shares the other's message.
  FileStatus& operator=(const FileStatus&) = default;

  /// Whether the call succeeded.
  bool ok() const { return status_.ok(); }
  /// The kind of error, or Code::ok. Code::io_error is a failure of the system, and Code::bad_file a refusal of a
  /// file's contents.
  Code code() const { return status_.code(); }
  /// The cause in words, or "ok".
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

/// Always 16 digits, so that a header's length is known before its version is.
inline std::string to_hex(std::uint64_t value) {
  std::string digits(16, '0');
  for (auto digit = digits.rbegin(); value != 0; value >>= 4) *digit++ = "0123456789abcdef"[value & 15];
  return digits;
}

/// Cuts short a name that is too long to be a real one, since a damaged file can make it megabytes.
inline std::string quote(std::string_view name) {
  constexpr std::size_t longest = 300;
  return text("\"", std::string(name.substr(0, longest)), name.size() > longest ? "...\"" : "\"");
}

template <class... Parts>
FileStatus cannot_load(Code code, const std::string& path, const Parts&... cause) {
  return {Status(code, "cannot load"), text(" ", path, ": ", cause...)};
}

template <class... Parts>
FileStatus bad_file(const std::string& path, const Parts&... cause) {
  return cannot_load(Code::bad_file, path, cause...);
}

template <class... Parts>
FileStatus cannot_save(Code code, const std::string& path, const Parts&... cause) {
  return {Status(code, "cannot save"), text(" ", path, ": ", cause...)};
}

}  // namespace detail::io
TBE_NAMESPACE_END
