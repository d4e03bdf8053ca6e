// The memory of tables: where owners get theirs, and where one lies in the caller's.
#pragma once

#include "integer_span.hpp"
#include "layout.hpp"
#include "matrix_view.hpp"

TBE_NAMESPACE_BEGIN

/// A source of device memory. `Device::allocator()` gives the default one, to owners and to callers alike.
struct Allocator {
  /// Returns `bytes` of memory at any alignment, or null if there is not enough.
  void* (*allocate)(void* context, std::size_t bytes, Placement placement) = nullptr;
  /// Frees what `allocate` returned, given the same number of bytes.
  void (*deallocate)(void* context, void* memory, std::size_t bytes) = nullptr;
  void* context = nullptr;  ///< Is passed to the three functions, for your own use.
  bool zeroes = false;      ///< New memory reads as zeros, so that an owner need not touch the pages of a new table.
  /// Optional: why `allocate` has just returned null. An ok Status means for lack of memory.
  Status (*failure)(void* context) = nullptr;
};

/// Views, in device memory, of one training table and what it keeps beside its weights. They may have any alignment.
template <class emb_t>
struct TableMemory {
  MatrixView<emb_t> weights;  ///< The table: `rows` by `dim`, with any row stride.
  /// The optimizer's state, with one Span for each slot in the order of its `state()`; the other Spans are empty. A
  /// PerRow slot has `rows` floats, and `state[slot][row]` belongs to that row. A PerWeight slot has `rows * dim`
  /// floats with no padding, and `state[slot][row * dim + column]` belongs to that weight. Lookups need no state.
  std::array<Span<float>, limits::state_slots> state{};
  std::array<float, limits::state_slots> initial_state{};  ///< What UpdateOptions::reset_state sets each slot to.
  /// Optional, `(rows + 31) / 32` words: bit `row % 32` of word `row / 32` is set whenever an operation writes the row.
  Span<std::uint32_t> changed{};
  /// For a table with `keys`: its index, of `ops::index_bytes`, which must start as zeros. It holds the table's keys
  /// from then on, and can be copied between addresses that are multiples of 64, on any device. An owner keeps the
  /// pending counts that overflow it elsewhere, so take its keys with `key_state`.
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
  RowFormat format = RowFormat::fp32;  ///< The format of the rows.
  MatrixView<std::byte> rows{};  ///< The stored rows. Each has at least `RowEncoding::row_bytes` bytes, at any stride.
  /// Empty unless the table is pruned. It then holds, for each of the table's ids, the stored row or `no_row`.
  IntegerSpan remapping{};
  Fp8Format fp8{};                  ///< The exponent, if the format is RowFormat::fp8.
  Span<std::byte> index{};          ///< For a table with `keys`: its index, under the same rules as a training table's.
  KeyCounts* key_counts = nullptr;  ///< Optional: receives the counts of its keys, as for a training table.
  Span<std::byte> cache{};          ///< For a table with Placement::cached: its cache, as for a training table.
};

TBE_NAMESPACE_END
