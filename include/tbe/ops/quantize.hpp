// Between a matrix on the device and consecutive stored rows of a quantized table.
#pragma once

#include <type_traits>

#include "../core/config.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Encodes fp32, fp16 or bf16 `values` into the rows from `first` on. If the format cannot hold a value, or the table
/// lacks a row, that row is reported and nothing changes.
template <class T, class Device>
Status quantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<T> values, const Device& device) {
  TBE_DETAIL_TRY(detail::check_range<Device>(tables, first.table, values));
  using Stored = detail::Stored<std::remove_const_t<T>>;
  const auto& contents = detail::Access::contents(tables);
  const MatrixView<const Stored> stored(reinterpret_cast<const Stored*>(values.data), values.rows, values.cols,
                                        values.stride);
  return device.run(detail::QuantizeCall<Stored>{{contents.list, first.table, first.row, stored}, contents.own_faults});
}

/// Decodes the rows from `first` on.
template <class Device>
Status dequantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<float> values, const Device& device) {
  TBE_DETAIL_TRY(detail::check_range<Device>(tables, first.table, values));
  return device.run(detail::DequantizeCall{{detail::Access::contents(tables).list, first.table, first.row, values}});
}

}  // namespace ops
TBE_NAMESPACE_END
