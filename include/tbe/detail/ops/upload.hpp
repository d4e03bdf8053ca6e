// Writes an array to device memory without allocating a host copy of it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/status.hpp"
#include "../integers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Sets `destination[i] = next(i)`, calling `next` in rising order.
template <class T, class Next, class Device>
Status upload_each(T* destination, std::int64_t count, Next next, const Device& device) {
  constexpr std::int64_t chunk_size = 3840 / sizeof(T);  // What one CUDA launch can carry as its argument.
  T chunk[chunk_size];
  for (std::int64_t first = 0; first < count; first += chunk_size) {
    const std::int64_t size = min(chunk_size, count - first);
    for (std::int64_t i = 0; i < size; ++i) chunk[i] = next(first + i);
    TBE_DETAIL_TRY(device.upload(destination + first, chunk, static_cast<std::size_t>(size) * sizeof(T)));
  }
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
