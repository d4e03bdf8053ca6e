// The result of an operation: success, or a cause that can be put into words.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "../detail/integers.hpp"
#include "config.hpp"

TBE_NAMESPACE_BEGIN

enum class Code : std::int32_t {
  ok,
  invalid_argument,  ///< A size, shape or setting is wrong.
  limit_exceeded,    ///< A size is past one of `tbe::limits`.
  bad_id,            ///< An id is outside its table.
  bad_offsets,       ///< A bag runs backwards or outside the indices.
  bad_gradient,      ///< An entry or the count of a SparseGradient is out of range.
  out_of_memory,
  device_error,   ///< The device's runtime failed; `Status::device_code` has its own code.
  io_error,       ///< The system failed to read or write a file.
  bad_file,       ///< A file is truncated or corrupt, or does not match the tables.
  bad_table,      ///< A list of rows names a table that the layout lacks.
  bad_row,        ///< It names a row outside its table.
  bad_remapping,  ///< It names a row that is remapped outside the stored rows.
  bad_slot,       ///< It names a cache slot that cannot hold its row.
  bad_value,      ///< A value is not finite, or its row's format cannot hold it.
  bad_size,       ///< There are more or fewer values than the listed rows have.
};

/// The first bad id or bad bag of a batch. For a sparse gradient the members are its number, the table, the entry and
/// the row; or its number, its count and -1. For a list of rows they are the table, the row and the entry; or for
/// Code::bad_size the values given and needed.
struct Fault {
  Code code = Code::ok;
  std::int64_t feature = 0;
  std::int64_t bag = 0;       ///< Counted over all features: the bag starts at `offsets[bag]`.
  std::int64_t position = 0;  ///< Where the bad id is among the indices; or the bad bag's start.
  std::int64_t value = 0;     ///< The bad id; or the bad bag's end.
  std::int64_t limit = 0;     ///< The table's rows; or the number of indices.
  std::int64_t step = 0;      ///< The number of updates that had been made.
};

/// A code, a static message and the numbers that go into it. Making or copying one never allocates.
class [[nodiscard]] Status {
 public:
  constexpr Status() = default;

  /// Each `{}` in the static `pattern` stands for the next of `values`, and `{name}` for the name given to `about`.
  template <class... Integers, detail::IfIntegers<Integers...> = 0>
  constexpr Status(Code code, const char* pattern, Integers... values)
      : code_(code), pattern_(pattern), values_{detail::saturate<std::int64_t>(values)...} {}

  constexpr explicit Status(const Fault& fault)
      : Status(fault.code, pattern_of(fault), fault.feature, fault.bag, fault.position, fault.value, fault.limit,
               fault.step) {}

  /// The same status, about the argument or setting with this static name.
  constexpr Status about(const char* name) const {
    Status named = *this;
    named.name_ = name;
    return named;
  }

  constexpr bool ok() const { return code_ == Code::ok; }
  constexpr Code code() const { return code_; }

  /// The details of a fault in a batch, a sparse gradient or a list of rows; otherwise a fault whose code is `ok`.
  constexpr Fault fault() const {
    if (code_ < Code::bad_id || (code_ > Code::bad_gradient && code_ < Code::bad_table)) return {};
    return {code_, values_[0], values_[1], values_[2], values_[3], values_[4], values_[5]};
  }

  /// The runtime's own code for Code::device_error, such as a `cudaError_t`; otherwise 0.
  constexpr int device_code() const { return code_ == Code::device_error ? static_cast<int>(values_[0]) : 0; }

  TBE_DETAIL_COLD std::string message() const {
    std::string text = pattern_;
    for (const std::int64_t value : values_) replace_first(text, "{}", std::to_string(value));
    replace_first(text, "{name}", name_);
    return text;
  }

 private:
  static constexpr const char* pattern_of(const Fault& fault) {
    switch (fault.code) {
      case Code::bad_id:
        return "bad id in feature {}, bag {}, position {}: id {} is outside the table's {} rows";
      case Code::bad_offsets:
        return "bad offsets in feature {}, bag {}: it runs from {} to {}, but offsets must rise and stay within the {} "
               "indices";
      case Code::bad_gradient:
        return fault.position < 0
                   ? "bad sparse gradient {}: its count is {} (-1 marks a faulty batch), which its arrays cannot hold"
                   : "bad sparse gradient {}: table {}, at entry {}, has no row {}";
      case Code::bad_table:
        return "there is no table {} (row {}, entry {}): the layout has {}";
      case Code::bad_row:
        return "table {} has no row {} (entry {}): it has {} rows";
      case Code::bad_remapping:
        return "table {} remaps row {} (entry {}) outside its {} stored rows";
      case Code::bad_slot:
        return "table {}, row {} (entry {}) has cache slot {}, which the cache lacks or is too narrow for";
      case Code::bad_value:
        return "table {}, row {} (entry {}) has a value that is not finite, or that its format cannot hold";
      case Code::bad_size:
        return "the values have {} elements, but the listed rows need {}";
      default:
        return "ok";
    }
  }

  TBE_DETAIL_COLD static void replace_first(std::string& text, const std::string& mark,
                                            const std::string& replacement) {
    const std::size_t at = text.find(mark);
    if (at != std::string::npos) text.replace(at, mark.size(), replacement);
  }

  Code code_ = Code::ok;
  const char* pattern_ = "ok";
  const char* name_ = "";
  std::array<std::int64_t, 6> values_{};
};

namespace detail {

template <class... Integers>
constexpr Status invalid(const char* pattern, Integers... values) {
  return {Code::invalid_argument, pattern, values...};
}

constexpr Status check_count(const char* name, std::int64_t count, std::int64_t limit) {
  if (count < 0) return invalid("the number of {name} is negative: {}", count).about(name);
  if (count > limit)
    return Status(Code::limit_exceeded, "{} {name} are past the limit of {}", count, limit).about(name);
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END

#define TBE_DETAIL_TRY(...)                                                   \
  do {                                                                        \
    if (auto tbe_status = (__VA_ARGS__); !tbe_status.ok()) return tbe_status; \
  } while (false)
