// The result of a call on files.
#pragma once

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

TBE_NAMESPACE_END
