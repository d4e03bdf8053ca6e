// Rows to and from their formats, in host memory and with no table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/arguments.hpp"
#include "core/config.hpp"
#include "core/row_format.hpp"
#include "core/span.hpp"
#include "detail/host_rows.hpp"

TBE_NAMESPACE_BEGIN

/// Encodes whole rows of floats, in host memory.
/// @param encoding The format, width and padding of the encoded rows.
/// @param values The rows, back to back.
/// @param encoded Receives `encoding.stride()` bytes for each row, with zeros for padding.
/// @return An error if the encoding or a size is wrong, or if a row has a value that is not finite or that the format
///   cannot hold. Nothing is written then.
inline Status encode_rows(const RowEncoding& encoding, Span<const float> values, HostSpan<std::byte> encoded) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::check_encoding(encoding));
  TBE_DETAIL_TRY(detail::count_rows(values, encoding.dim, encoded, encoding.stride(), rows));
  for (std::int64_t row = 0; row < rows; ++row) {
    if (!detail::encode_on_host(encoding, &values[row * encoding.dim], nullptr)) return detail::unholdable_row(row);
  }
  std::fill(encoded.begin(), encoded.end(), std::byte{0});
  for (std::int64_t row = 0; row < rows; ++row)
    detail::encode_on_host(encoding, &values[row * encoding.dim], &encoded[row * encoding.stride()]);
  return {};
}

/// Decodes whole rows to floats, in host memory.
/// @param encoding The format, width and padding of the encoded rows.
/// @param encoded `encoding.stride()` bytes for each row.
/// @param values Receives the rows, back to back.
/// @return An error if the encoding or a size is wrong.
inline Status decode_rows(const RowEncoding& encoding, HostSpan<const std::byte> encoded, Span<float> values) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::check_encoding(encoding));
  TBE_DETAIL_TRY(detail::count_rows(encoded, encoding.stride(), values, encoding.dim, rows));
  for (std::int64_t row = 0; row < rows; ++row)
    detail::decode_row(encoding, &encoded[row * encoding.stride()], &values[row * encoding.dim]);
  return {};
}

/// Converts rows from PyTorch's fused row-wise layout, which `embedding_bag_byte_prepack` and its 4-bit and 2-bit forms
/// write, in host memory. The codes are kept, and the scale and bias of int8 are rounded to fp16.
/// @param encoding The format, which is int8, int4 or int2, and the width and padding of the result.
/// @param fused The fused rows: each has its codes, then its scale and its bias.
/// @param encoded Receives `encoding.stride()` bytes for each row, with zeros for padding.
/// @return An error if the encoding or a size is wrong, or if a scale or a bias is not finite in fp16. Nothing is
///   written then.
inline Status from_fused_rows(const RowEncoding& encoding, HostSpan<const std::byte> fused,
                              HostSpan<std::byte> encoded) {
  std::int64_t rows = 0;
  TBE_DETAIL_TRY(detail::FusedRow::check(encoding));
  const detail::FusedRow form(encoding);
  TBE_DETAIL_TRY(detail::count_rows(fused, form.bytes(), encoded, encoding.stride(), rows));
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* from = &fused[row * form.bytes()];
    if (!detail::is_finite(form.get(from, 0)) || !detail::is_finite(form.get(from, 1)))
      return detail::unholdable_row(row);
  }
  std::fill(encoded.begin(), encoded.end(), std::byte{0});
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* from = &fused[row * form.bytes()];
    std::byte* to = &encoded[row * encoding.stride()];
    for (const int which : {0, 1}) detail::store_unaligned(to + 2 * which, form.get(from, which));
    std::copy_n(from, form.code_bytes, to + detail::integer_header_bytes);
  }
  return {};
}

/// Converts rows to PyTorch's fused row-wise layout, in host memory. It loses nothing.
/// @param encoding The format, which is int8, int4 or int2, and the width and padding of the input.
/// @param encoded `encoding.stride()` bytes for each row.
/// @param fused Receives the rows: each has its codes, then its scale and its bias.
/// @return An error if the encoding or a size is wrong.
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

TBE_NAMESPACE_END
