// Consecutive rows to and from host memory, a part at a time, so that no table needs a whole copy there.
#pragma once

#include "../../core/row_update.hpp"
#include "../../encoding.hpp"
#include "store.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// What passes through the host at a time.
inline constexpr std::int64_t staging_bytes = 1 << 22;

/// Calls `body(part)` for parts of `rows` that fit in `staging_bytes`, or are a single row, until one fails.
template <class Body>
auto in_parts(Range rows, std::int64_t row_bytes, Body body) -> decltype(body(rows)) {
  const auto most = max<std::int64_t>(staging_bytes / row_bytes, 1);
  for (std::int64_t first = rows.begin; first < rows.end; first += most)
    TBE_DETAIL_TRY(body(Range{first, min(first + most, rows.end)}));
  return {};
}

template <class T>
T* resized(std::vector<T>& staging, std::int64_t size) {
  staging.resize(static_cast<std::size_t>(size));
  return staging.data();
}

using ByteRows = MatrixView<std::byte>;

/// The bytes from the first of some rows to the end of the last, past which the caller's memory may end.
inline std::size_t bytes_of_rows(const ByteRows& rows, Range part) {
  return static_cast<std::size_t>((part.size() - 1) * rows.stride + rows.cols);
}

/// Sets some rows of `on_device`, each by `make_row(row, bytes)`. What lies between them stays as it is.
template <class Device, class MakeRow>
Status send_rows(const ByteRows& on_device, Range rows, const Device& device, MakeRow make_row) {
  std::vector<std::byte> staging;
  return in_parts(rows, on_device.stride, [&](Range part) -> Status {
    std::byte* host = resized(staging, part.size() * on_device.stride);
    if (on_device.stride != on_device.cols)
      TBE_DETAIL_TRY(device.copy(host, on_device.row(part.begin), bytes_of_rows(on_device, part)));
    for (std::int64_t i = 0; i < part.size(); ++i) make_row(part.begin + i, host + i * on_device.stride);
    return device.copy(on_device.row(part.begin), host, bytes_of_rows(on_device, part));
  });
}

/// Calls `take_row(row, bytes)` with a host copy of each of some rows of `on_device`.
template <class Device, class TakeRow>
Status fetch_rows(const ByteRows& on_device, Range rows, const Device& device, TakeRow take_row) {
  std::vector<std::byte> staging;
  return in_parts(rows, on_device.stride, [&](Range part) -> Status {
    std::byte* host = resized(staging, part.size() * on_device.stride);
    TBE_DETAIL_TRY(device.copy(host, on_device.row(part.begin), bytes_of_rows(on_device, part)));
    for (std::int64_t i = 0; i < part.size(); ++i) take_row(part.begin + i, host + i * on_device.stride);
    return {};
  });
}

/// The same for the rows of a table, wherever they are.
template <class Device, class TakeRow>
Status fetch_rows(const StoredTable& table, int number, Range rows, const Device& device, TakeRow take_row) {
  if (table.overlay == nullptr) return fetch_rows(table.rows, rows, device, take_row);
  table.overlay->each_row(number, rows, take_row);
  return {};
}

/// Checks that `values` are whole rows of `row_size` elements, and that the table has them from `first` on.
template <class T>
Status check_whole_rows(const StoredTable& table, TableRow first, Span<T> values, std::int64_t row_size, Range& rows) {
  const std::int64_t count = size_of(values) / row_size;
  if (count * row_size != size_of(values))
    return invalid(sizeof(T) == 1 ? "{} bytes are not whole rows of table {}, whose rows take {}"
                                  : "{} values are not whole rows of table {}, whose dim is {}",
                   values.size(), first.table, row_size);
  if (first.row < 0 || first.row > table.rows.rows - count)
    return invalid("{} rows from row {} are outside the {} rows of table {}", count, first.row, table.rows.rows,
                   first.table);
  rows = {first.row, first.row + count};
  return lacks_memory(values) ? invalid("the values are a null pointer") : Status{};
}

/// Points `values` at a copy, which it returns, if they lie in the table that they are about to be written to.
template <class T>
TBE_DETAIL_OUT_OF_LINE std::vector<T> copy_if_within(const StoredTable& table, Span<const T>& values) {
  if (!Extent(values.data(), size_of(values)).overlaps(Extent(table.rows))) return {};
  std::vector<T> copy(values.begin(), values.end());
  values = copy;
  return copy;
}

inline bool is_dense(const StoredTable& table) {
  return table.format == RowFormat::fp32 && table.rows.stride == table.rows.cols;
}

inline bool any_overflows(Span<const float> values, RowFormat format) {
  // Halfway from the largest finite value to the next power of two, which is where rounding goes up.
  const std::uint32_t least = format == RowFormat::fp16 ? 0x477ff000U : 0x7f7f8000U;
  int found = 0;
  for (const float value : values) found |= (to_bits(value) & 0x7fffffffU) - least < 0x7f800000U - least ? 1 : 0;
  return found != 0;
}

/// Stores one row, unless `row` is null, and returns whether the table takes it. A quantized table refuses whatever its
/// format cannot hold. A training table refuses only a finite value that it would turn into an infinity.
inline bool store_floats(const RowEncoding& form, bool quantized, const float* values, std::byte* row) {
  if (quantized) return encode_on_host(form, values, row);
  if (form.format == RowFormat::fp32 && row != nullptr)
    std::memcpy(row, values, static_cast<std::size_t>(form.row_bytes()));
  if (form.format == RowFormat::fp32) return true;
  for (int at = 0; row != nullptr && form.format == RowFormat::fp16 && at < form.dim; ++at)
    store_unaligned(row + 2 * at, Half(values[at]));
  for (int at = 0; row != nullptr && form.format == RowFormat::bf16 && at < form.dim; ++at)
    store_unaligned(row + 2 * at, BFloat16(values[at]));
  return !any_overflows({values, form.dim}, form.format);
}

template <class Device>
Status write_floats(const StoredTable& table, bool quantized, TableRow first, Span<const float> values,
                    const Device& device) {
  const RowEncoding& form = table.encoding;
  Range rows;
  TBE_DETAIL_TRY(check_whole_rows(table, first, values, form.dim, rows));
  const std::vector<float> copy = copy_if_within(table, values);
  if (!quantized && is_dense(table))
    return values.empty() ? Status{}
                          : device.copy(table.rows.row(first.row), values.data(), values.size() * sizeof(float));
  const auto store = [&](std::int64_t row, std::byte* to) {
    return store_floats(form, quantized, &values[(row - first.row) * form.dim], to);
  };
  for (std::int64_t row = rows.begin; row < rows.end; ++row)
    if (!store(row, nullptr)) return Status(row_fault(Code::bad_value, {first.table, row, row - first.row}));
  return send_rows(table.rows, rows, device, store);
}

template <class Device>
Status read_floats(const StoredTable& table, TableRow first, Span<float> values, const Device& device) {
  const RowEncoding& form = table.encoding;
  Range rows;
  TBE_DETAIL_TRY(check_whole_rows(table, first, values, form.dim, rows));
  if (is_dense(table) && table.overlay == nullptr)
    return values.empty() ? Status{}
                          : device.copy(values.data(), table.rows.row(first.row), values.size() * sizeof(float));
  return fetch_rows(table, first.table, rows, device, [&](std::int64_t row, const std::byte* from) {
    decode_row(form, from, &values[(row - first.row) * form.dim]);
  });
}

/// The caller's encoded rows, each padded to `alignment`.
template <class Byte>
struct PaddedRows {
  Span<Byte> bytes;
  int alignment;

  Status check(const StoredTable& table, TableRow first, Range& rows) const {
    TBE_DETAIL_TRY(check_alignment(alignment));
    return check_whole_rows(table, first, bytes, stride(table), rows);
  }
  std::int64_t stride(const StoredTable& table) const { return round_up<std::int64_t>(table.rows.cols, alignment); }
};

template <class Device>
Status write_encoded(const StoredTable& table, TableRow first, PaddedRows<const std::byte> given,
                     const Device& device) {
  Range rows;
  TBE_DETAIL_TRY(given.check(table, first, rows));
  const std::vector<std::byte> copy = copy_if_within(table, given.bytes);
  return send_rows(table.rows, rows, device, [&, stride = given.stride(table)](std::int64_t row, std::byte* to) {
    std::copy_n(&given.bytes[(row - first.row) * stride], table.rows.cols, to);
  });
}

template <class Device>
Status read_encoded(const StoredTable& table, TableRow first, PaddedRows<std::byte> given, const Device& device) {
  Range rows;
  TBE_DETAIL_TRY(given.check(table, first, rows));
  return fetch_rows(table, first.table, rows, device,
                    [&, stride = given.stride(table)](std::int64_t row, const std::byte* from) {
                      std::byte* padding = std::copy_n(from, table.rows.cols, &given.bytes[(row - first.row) * stride]);
                      std::fill_n(padding, stride - table.rows.cols, std::byte{0});
                    });
}

TBE_DETAIL_NAMESPACE_END
