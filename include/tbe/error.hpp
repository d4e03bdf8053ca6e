// The exception that owners throw.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "core/config.hpp"
#include "core/layout.hpp"
#include "core/status.hpp"

TBE_NAMESPACE_BEGIN

class Error : public std::runtime_error {
 public:
  explicit Error(const Status& status, const std::string& note = {})
      : std::runtime_error("tbe: " + status.message() + note), status_(status) {}

  const Status& status() const { return status_; }

 private:
  Status status_;
};

// Files built with and without exceptions must not share the body of anything that raises.
#ifdef __cpp_exceptions
#define TBE_DETAIL_ERROR_ABI __attribute__((abi_tag("throws")))
#else
#define TBE_DETAIL_ERROR_ABI __attribute__((abi_tag("aborts")))
#endif

/// Throws an Error unless `status` is ok; without exceptions, prints it and aborts. `layout` adds a table's name.
TBE_DETAIL_ERROR_ABI inline void check(const Status& status, const Layout* layout = nullptr) {
  if (status.ok()) return;
  const Fault fault = status.fault();
  const bool named = layout != nullptr && fault.code != Code::ok && fault.feature < layout->feature_count();
  const std::string note =
      named ? " (table \"" + layout->table(layout->table_of(static_cast<int>(fault.feature))).name + "\")" : "";
#ifdef __cpp_exceptions
  throw Error(status, note);
#else
  static_cast<void>(std::fprintf(stderr, "%s\n", Error(status, note).what()));
  std::abort();
#endif
}

TBE_NAMESPACE_END
