// Rows to and from their formats, in host memory and with no table.
#pragma once

#include <algorithm>

#include "core/arguments.hpp"
#include "detail/kernels/formats.hpp"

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
    if (encoding.format >= RowFormat::int8) return {};
    return invalid("fused rows are int8, int4 or int2, not {name}").about(name_of(encoding.format));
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

/// @name Encoding rows on the host
/// All arrays are whole rows in host memory, back to back. `encoding` has the format, width and padding of the
/// `encoded` rows, each of which takes `encoding.stride()` bytes and is written with zeros for padding. A `fused` row
/// is int8, int4 or int2, and has its codes, then its scale and its bias. Each function returns an error if the
/// encoding or a size is wrong, and writes nothing after any error.
/// @{

/// Encodes rows of floats. It refuses a value that is not finite or that the format cannot hold.
inline Status encode_rows(const RowEncoding& encoding, Span<const float> values, HostSpan<std::byte> encoded) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::check_encoding(encoding));
  TBE_DETAIL_TRY(detail::count_rows(values, encoding.dim, encoded, encoding.stride(), rows));
  for (std::int64_t row = 0; row < rows; ++row)
    if (!detail::encode_on_host(encoding, &values[row * encoding.dim], nullptr)) return detail::unholdable_row(row);
  std::fill(encoded.begin(), encoded.end(), std::byte{0});
  for (std::int64_t row = 0; row < rows; ++row)
    detail::encode_on_host(encoding, &values[row * encoding.dim], &encoded[row * encoding.stride()]);
  return {};
}

/// Decodes rows to floats.
inline Status decode_rows(const RowEncoding& encoding, HostSpan<const std::byte> encoded, Span<float> values) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::check_encoding(encoding));
  TBE_DETAIL_TRY(detail::count_rows(encoded, encoding.stride(), values, encoding.dim, rows));
  for (std::int64_t row = 0; row < rows; ++row)
    detail::decode_row(encoding, &encoded[row * encoding.stride()], &values[row * encoding.dim]);
  return {};
}

/// Converts rows from PyTorch's fused row-wise layout, which `embedding_bag_byte_prepack` and its 4-bit and 2-bit forms
/// write. The codes are kept, and the scale and bias of int8 are rounded to fp16. It refuses a scale or a bias that is
/// not finite in fp16.
inline Status from_fused_rows(const RowEncoding& encoding, HostSpan<const std::byte> fused,
                              HostSpan<std::byte> encoded) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::FusedRow::check(encoding));
  const detail::FusedRow form(encoding);
  TBE_DETAIL_TRY(detail::count_rows(fused, form.bytes(), encoded, encoding.stride(), rows));
  for (std::int64_t row = 0; row < rows; ++row)
    for (const int which : {0, 1})
      if (!detail::is_finite(form.get(&fused[row * form.bytes()], which))) return detail::unholdable_row(row);
  std::fill(encoded.begin(), encoded.end(), std::byte{0});
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* from = &fused[row * form.bytes()];
    std::byte* to = &encoded[row * encoding.stride()];
    for (const int which : {0, 1}) detail::store_unaligned(to + 2 * which, form.get(from, which));
    std::copy_n(from, form.code_bytes, to + detail::integer_header_bytes);
  }
  return {};
}

/// Converts rows to PyTorch's fused row-wise layout. It loses nothing.
inline Status to_fused_rows(const RowEncoding& encoding, HostSpan<const std::byte> encoded, HostSpan<std::byte> fused) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::FusedRow::check(encoding));
  const detail::FusedRow form(encoding);
  TBE_DETAIL_TRY(detail::count_rows(encoded, encoding.stride(), fused, form.bytes(), rows));
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* from = &encoded[row * encoding.stride()];
    std::byte* to = &fused[row * form.bytes()];
    std::copy_n(from + detail::integer_header_bytes, form.code_bytes, to);
    for (const int which : {0, 1}) form.set(to, which, detail::load_unaligned<Half>(from + 2 * which));
  }
  return {};
}

/// @}

TBE_NAMESPACE_END
