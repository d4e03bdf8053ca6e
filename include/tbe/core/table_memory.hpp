// Where one table is, in memory that the caller owns.
#pragma once

#include "integer_span.hpp"
#include "keys.hpp"
#include "matrix_view.hpp"

TBE_NAMESPACE_BEGIN

/// Views, in device memory, of one training table and what it keeps beside its weights. They may have any alignment.
template <class emb_t>
struct TableMemory {
  /// The table: `rows` by `dim`, with any row stride.
  MatrixView<emb_t> weights;
  /// The optimizer's state, with one Span for each slot in the order of its `state()`; the other Spans are empty. A
  /// PerRow slot has `rows` floats, and `state[slot][row]` belongs to that row. A PerWeight slot has `rows * dim`
  /// floats with no padding, and `state[slot][row * dim + column]` belongs to that weight. Lookups need no state.
  std::array<Span<float>, limits::state_slots> state{};
  /// What UpdateOptions::reset_state sets each slot to.
  std::array<float, limits::state_slots> initial_state{};
  /// Optional, `(rows + 31) / 32` words: bit `row % 32` of word `row / 32` is set whenever an operation writes the row.
  Span<std::uint32_t> changed{};
  /// For a table with `keys`: its index, of `ops::index_bytes`, which must start as zeros. It holds the table's keys
  /// from then on, and can be copied between addresses that are multiples of 64, on any device.
  Span<std::byte> index{};
  /// Optional, for a table with `keys`: receives its counts after each call that changes them. If the device can write
  /// to host memory there, they can be read without waiting.
  KeyCounts* key_counts = nullptr;
  /// For a table with Placement::cached, on a device that has caches: `ops::cache_bytes` of the device's own memory,
  /// which must start as zeros. The rows are then in host memory that the device can address.
  Span<std::byte> cache{};
};

/// Where one quantized table is. Only fp32, fp16 and bf16 rows need any alignment: that of their values.
template <>
struct TableMemory<Quantized> {
  /// The format of the rows.
  RowFormat format = RowFormat::fp32;
  /// The stored rows. Each has at least `RowEncoding::row_bytes` bytes, at any stride.
  MatrixView<std::byte> rows{};
  /// Empty unless the table is pruned. It then holds, for each of the table's ids, the stored row or `no_row`.
  IntegerSpan remapping{};
  /// The exponent, if the format is RowFormat::fp8.
  Fp8Format fp8{};
  /// For a table with `keys`: its index, of `ops::index_bytes`, which must start as zeros. It holds the table's keys
  /// from then on, and can be copied between addresses that are multiples of 64, on any device.
  Span<std::byte> index{};
  /// Optional, for a table with `keys`: receives its counts after each call that changes them. If the device can write
  /// to host memory there, they can be read without waiting.
  KeyCounts* key_counts = nullptr;
  /// For a table with Placement::cached, on a device that has caches: `ops::cache_bytes` of the device's own memory,
  /// which must start as zeros. The rows are then in host memory that the device can address.
  Span<std::byte> cache{};
};

TBE_NAMESPACE_END
