// Between a matrix on the device and consecutive stored rows of a quantized table.
#pragma once

#include <type_traits>

#include "../cache/detail/operations.hpp"
#include "../core/config.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Encodes a matrix into consecutive stored rows of a quantized table.
/// @param tables A table set that `bind` has filled.
/// @param first The table, and the first stored row to write.
/// @param values Rows of float, Half or BFloat16 in device memory, as wide as the table. They must not lie in it.
/// @param device The device to run on.
/// @return An error if there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
///   lacks, and a value that is not finite or that the format cannot hold, are faults, after which no row is written.
template <class T, class Device>
Status quantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<T> values, const Device& device) {
  TBE_DETAIL_TRY(detail::check_range<Device>(tables, first.table, values));
  using Stored = detail::Stored<std::remove_const_t<T>>;
  const auto& contents = detail::Access::contents(tables);
  const MatrixView<const Stored> stored(reinterpret_cast<const Stored*>(values.data), values.rows, values.cols,
                                        values.stride);
  const detail::QuantizeCall<Stored> call{{contents.list, first.table, first.row, stored}, contents.own_faults};
  return detail::write_on_host(tables, detail::rows_from(first, values.rows), device, [&] { return device.run(call); });
}

/// Decodes consecutive stored rows of a quantized table to floats.
/// @param tables A table set that `bind` has filled.
/// @param first The table, and the first stored row to read.
/// @param values Receives the rows, in device memory. It is as wide as the table.
/// @param device The device to run on.
/// @return An error if there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
///   lacks is a fault.
template <class Device>
Status dequantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<float> values, const Device& device) {
  TBE_DETAIL_TRY(detail::check_range<Device>(tables, first.table, values));
  return device.run(detail::DequantizeCall{{detail::Access::contents(tables).list, first.table, first.row, values}});
}

}  // namespace ops
TBE_NAMESPACE_END
