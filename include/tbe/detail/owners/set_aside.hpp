// Copies a call's input out of the tables that the call is about to write.
#pragma once

#include <cstddef>

#include "../../core/config.hpp"
#include "../../core/matrix_view.hpp"
#include "../arena.hpp"
#include "../extent.hpp"
#include "buffer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Points `values`, which are on the device, at a copy in `scratch`. It waits for the device.
template <class T, class Device>
TBE_DETAIL_COLD Status set_aside(MatrixView<T>& values, Buffer& scratch, const MemorySource& source,
                                 const Device& device) {
  const std::size_t bytes = static_cast<std::size_t>(Extent::span_of(values)) * sizeof(T);
  TBE_DETAIL_TRY(scratch.reserve(bytes + Arena::alignment, source, "a copy of values that lie in the tables"));
  void* copy = Arena(scratch.bytes()).take_bytes(bytes).data();
  TBE_DETAIL_TRY(device.copy(copy, values.data, bytes));
  values.data = static_cast<T*>(copy);
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
