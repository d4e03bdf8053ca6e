// Tables in the caller's memory, as the operations see them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "../cache/detail/table_cache.hpp"
#include "../detail/state_rooms.hpp"
#include "../detail/table.hpp"
#include "bag_map.hpp"
#include "config.hpp"
#include "integer_span.hpp"
#include "layout.hpp"
#include "limits.hpp"
#include "matrix_view.hpp"
#include "records.hpp"
#include "row_format.hpp"
#include "span.hpp"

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

/// A layout together with a description, in the caller's device memory, of where its tables are. `ops::bind` writes
/// that description; the other operations take the set.
template <class emb_t>
class TableSet {
 public:
  /// A set with no tables and no memory.
  TableSet() = default;

  /// A set that is not bound yet.
  /// @param layout The tables and the features that read them.
  /// @param metadata Device memory of at least `ops::metadata_bytes`, which must outlive the set.
  /// @param step A step record in device memory. Only training needs one.
  TableSet(const Layout& layout, Span<std::byte> metadata, StepRecord* step = nullptr)
      : layout_(layout), storage_(metadata) {
    contents_.list.step = step;
    contents_.state_rooms = detail::StateRooms(layout.tables().size());
  }

  /// The tables and the features that the set was made with.
  const Layout& layout() const { return layout_; }
  /// The step record that the set was made with, in device memory, or null.
  StepRecord* step_record() const { return contents_.list.step; }
  /// Where faults are kept, in device memory, so that your own kernels can test it. It is null until the set is bound.
  FaultRecord* fault_record() const { return contents_.list.faults; }

 private:
  friend detail::Access;

  Layout layout_;
  Span<std::byte> storage_;
  struct Contents {
    detail::TableList list;
    detail::Encodings encodings;
    FaultRecord* own_faults = nullptr;  // Of `ops::quantize`, between its check and its writes.
    detail::StateRooms state_rooms;
    detail::KeyTable* indexes = nullptr;  // One for each table, if any has keys.
    std::int64_t most_keys = 0;           // The greatest capacity among them.
    detail::CacheMetadata caches;
  } contents_;
};

TBE_NAMESPACE_END
