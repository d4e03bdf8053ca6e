// Moves rows between the host and a device a part at a time, so that no table needs a whole copy on the host.
#pragma once

#include <vector>

#include "../../core/matrix_view.hpp"
#include "../../core/status.hpp"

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

TBE_DETAIL_NAMESPACE_END
