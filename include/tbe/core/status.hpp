// The result of an operation: success, or a cause that can be put into words.
#pragma once

#include <cstdio>
#include <cstring>
#include <string>

#include "../detail/base/faults.hpp"
#include "../detail/base/integers.hpp"

TBE_NAMESPACE_BEGIN

/// The result of a call: success, or a code and the makings of a message. Making or copying one never allocates.
class [[nodiscard]] Status {
 public:
  /// Success.
  constexpr Status() = default;

  /// An error, for a device or an optimizer of your own to return. `pattern` is its message, and must last for ever.
  /// Each `{}` in it stands for the next of up to six `values`, and `{name}` for the name given to `about`.
  template <class... Integers, std::enable_if_t<(std::is_integral_v<Integers> && ...), int> = 0>
  constexpr Status(Code code, const char* pattern, Integers... values)
      : code_(code), pattern_(pattern), values_{detail::saturate<std::int64_t>(values)...} {}

  /// The error that a fault stands for, with the library's message for it. A fault whose code is `ok` gives success.
  TBE_DETAIL_OUT_OF_LINE constexpr explicit Status(Fault fault)
      : code_(fault.code), routing_(fault.routing), table_(~detail::saturate<std::int32_t>(fault.table)) {
    const detail::FaultMessage message = detail::message_of(fault);
    pattern_ = message.pattern;
    members_ = message.members;
    detail::exchange_members(fault, members_, values_);
  }

  /// Returns a copy in whose message `{name}` stands for `name`, which must be a string that lasts for ever.
  TBE_DETAIL_OUT_OF_LINE constexpr Status about(const char* name) const {
    Status named = *this;
    named.name_ = name;
    return named;
  }

  /// Returns a copy whose message starts by saying which table it is about. An owner's Error adds that table's name.
  TBE_DETAIL_OUT_OF_LINE constexpr Status in_table(int place) const {
    Status placed = *this;
    placed.about_table_ = ok() ? 0 : ~place;
    return placed;
  }

  /// The table that `in_table` was given, or -1.
  constexpr int table() const { return ~about_table_; }

  /// Whether the call succeeded.
  constexpr bool ok() const { return code_ == Code::ok; }
  /// The kind of error, or Code::ok.
  constexpr Code code() const { return code_; }

  /// The details of a fault in a batch, a sparse gradient or a list of rows; otherwise a fault whose code is `ok`.
  constexpr Fault fault() const {
    if (code_ < Code::bad_id || (code_ > Code::bad_gradient && code_ < Code::bad_table)) return {};
    Fault found{code_};
    found.table = ~table_;
    found.routing = routing_;
    detail::MessageNumbers numbers = values_;
    detail::exchange_members(found, members_ != nullptr ? members_ : "fbpvls", numbers);
    return found;
  }

  /// The runtime's own code for Code::device_error, such as a `cudaError_t`; otherwise 0.
  constexpr int device_code() const { return code_ == Code::device_error ? static_cast<int>(values_[0]) : 0; }

  /// The cause in words, or "ok".
  TBE_DETAIL_OUT_OF_LINE std::string message() const {
    std::string text;
    if (pattern_ == nullptr) return "ok";
    char piece[24] = "";
    if (table() >= 0) static_cast<void>(std::snprintf(piece, sizeof piece, "table %d: ", table()));
    text += piece;
    std::size_t used = 0;
    for (const char* at = pattern_; *at != '\0'; ++at) {
      if (std::strncmp(at, "{}", 2) == 0 && used < values_.size()) {
        static_cast<void>(std::snprintf(piece, sizeof piece, "%lld", static_cast<long long>(values_[used++])));
        text += piece;
        at += 1;
      } else if (std::strncmp(at, "{name}", 6) == 0) {
        text += name_ != nullptr ? name_ : "";
        at += 5;
      } else {
        text += *at;
      }
    }
    return text;
  }

 private:
  // Success is all zeros, which is quickest to compile and to return. So the two tables are stored as complements.
  Code code_ = Code::ok;
  std::int32_t routing_ = 0;
  std::int32_t table_ = 0;  // Of a fault.
  std::int32_t about_table_ = 0;
  const char* pattern_ = nullptr;
  const char* name_ = nullptr;
  const char* members_ = nullptr;  // Of a fault: which of its members the values are.
  detail::MessageNumbers values_{};
};

namespace detail {

template <class... Integers>
TBE_DETAIL_COLD constexpr Status invalid(const char* pattern, Integers... values) {
  return {Code::invalid_argument, pattern, values...};
}

TBE_DETAIL_COLD constexpr Status bad_count(const char* name, std::int64_t count, std::int64_t limit) {
  if (count < 0) return invalid("the number of {name} is negative: {}", count).about(name);
  return Status(Code::limit_exceeded, "{} {name} are past the limit of {}", count, limit).about(name);
}

constexpr Status check_count(const char* name, std::int64_t count, std::int64_t limit) {
  return count >= 0 && count <= limit ? Status{} : bad_count(name, count, limit);
}

/// Out of line, since a copy of a status at every check is much of what a file takes to compile.
template <class SomeStatus>
TBE_DETAIL_COLD constexpr SomeStatus pass_on(const SomeStatus& failure) {
  return failure;
}

}  // namespace detail
TBE_NAMESPACE_END

#define TBE_DETAIL_TRY(...)                                                                    \
  do {                                                                                         \
    if (auto tbe_status = (__VA_ARGS__); !tbe_status.ok()) return detail::pass_on(tbe_status); \
  } while (false)
