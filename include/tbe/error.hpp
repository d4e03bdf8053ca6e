// The exception that owners throw.
#pragma once

#include <cstdlib>
#include <stdexcept>

#include "core/layout.hpp"

TBE_NAMESPACE_BEGIN

/// The exception that the owners and `check` throw. Its `what()` names the cause.
class Error : public std::runtime_error {
 public:
  /// An error whose text is "tbe: ", the message of `status`, and then `note`.
  TBE_DETAIL_OUT_OF_LINE explicit Error(const Status& status, const std::string& note = {})
      : std::runtime_error(status.message().insert(0, "tbe: ").append(note)), status_(status) {}

  /// The code of the error, and the details of a fault.
  const Status& status() const { return status_; }

 private:
  Status status_;
};

namespace detail {

[[noreturn]] TBE_DETAIL_ERROR_ABI TBE_DETAIL_COLD inline void raise_error(const Error& error) {
#ifdef __cpp_exceptions
  throw error;
#else
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  std::abort();
#endif
}

/// Adds the table's name to a fault of a batch, or to an error about one table.
[[noreturn]] TBE_DETAIL_ERROR_ABI TBE_DETAIL_COLD inline void raise_error_in(const Layout& layout,
                                                                             const Status& status) {
  const Fault fault = status.fault();
  const bool of_batch = fault.code == Code::bad_id || fault.code == Code::bad_offsets ||
                        fault.code == Code::bad_length || fault.code == Code::not_finite;
  const int table = of_batch && fault.routing == 0 ? static_cast<int>(fault.table) : status.table();
  std::string note;
  if (table >= 0 && table < layout.table_count())
    note.append(" (table \"").append(layout.table(table).name).append("\")");
  raise_error(Error(status, note));
}

}  // namespace detail

/// Throws an Error unless `status` is ok. Without exceptions it prints the error and aborts.
TBE_DETAIL_ERROR_ABI inline void check(const Status& status) {
  if (!status.ok()) detail::raise_error(Error(status));
}

TBE_NAMESPACE_END
