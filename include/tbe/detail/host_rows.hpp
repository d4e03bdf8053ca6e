// What the conversions of rows in host memory share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/config.hpp"
#include "../core/row_format.hpp"
#include "../core/span.hpp"
#include "rows/codec.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Checks that two arrays hold the same number of rows, and counts them.
template <class From, class To>
Status count_rows(Span<From> from, std::int64_t from_size, Span<To> to, std::int64_t to_size, std::int64_t& rows) {
  rows = size_of(from) / from_size;
  if (rows * from_size != size_of(from))
    return invalid("the input has {} elements, which are not whole rows of {}", from.size(), from_size);
  if (rows * to_size != size_of(to))
    return invalid("the output has {} elements, but {} rows need {}", to.size(), rows, rows * to_size);
  return lacks_memory(from) || lacks_memory(to) ? invalid("the rows are a null pointer") : Status{};
}

inline Status unholdable_row(std::int64_t row) {
  return {Code::invalid_argument, "row {} has a value that is not finite, or that its format cannot hold", row};
}

/// Compiled once, where the kernels' inline form would be repeated at each call.
inline bool encode_on_host(const RowEncoding& encoding, const float* values, std::byte* row) {
  return encode_row(encoding, values, row);
}

/// A fused row is the codes, then the scale and the bias: in fp32 for int8, and otherwise in fp16.
struct FusedRow {
  std::int64_t code_bytes;
  bool wide;

  explicit FusedRow(const RowEncoding& encoding)
      : code_bytes(encoding.row_bytes() - integer_header_bytes), wide(encoding.format == RowFormat::int8) {}

  static Status check(const RowEncoding& encoding) {
    TBE_DETAIL_TRY(check_encoding(encoding));
    return encoding.format >= RowFormat::int8
               ? Status{}
               : invalid("fused rows are int8, int4 or int2, not {name}").about(name_of(encoding.format));
  }

  std::int64_t bytes() const { return code_bytes + (wide ? 8 : 4); }

  /// 0 is the scale and 1 the bias.
  Half get(const std::byte* row, int which) const {
    return wide ? Half(load_unaligned<float>(row + code_bytes + 4 * which))
                : load_unaligned<Half>(row + code_bytes + 2 * which);
  }
  void set(std::byte* row, int which, Half value) const {
    if (wide) return store_unaligned<float>(row + code_bytes + 4 * which, value);
    store_unaligned(row + code_bytes + 2 * which, value);
  }
};

}  // namespace detail
TBE_NAMESPACE_END
