// Tables in the caller's memory, as the operations see them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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

/// Where one table is, at any alignment and row stride.
template <class emb_t>
struct TableMemory {
  MatrixView<emb_t> weights;
  /// The optimizer's slots in its own order, each dense: `rows` or `rows * dim` floats. Lookups need none.
  std::array<Span<float>, limits::state_slots> state{};
  /// What UpdateOptions::reset_state sets each slot to.
  std::array<float, limits::state_slots> initial_state{};
  /// Optional, `(rows + 31) / 32` words: bit `row % 32` of word `row / 32` is set whenever an operation writes the row.
  Span<std::uint32_t> changed{};
};

/// Where one quantized table is. Only fp32, fp16 and bf16 rows need any alignment: that of their values.
template <>
struct TableMemory<Quantized> {
  RowFormat format = RowFormat::fp32;
  /// The stored rows, by `RowEncoding::row_bytes` or more.
  MatrixView<std::byte> rows{};
  /// Of a pruned table: for each row of the layout's table, its stored row or `no_row`.
  IntegerSpan remapping{};
  Fp8Format fp8{};
};

/// A layout together with a description, in the caller's device memory, of where its tables are. `ops::bind` writes
/// that description; the other operations take the set.
template <class emb_t>
class TableSet {
 public:
  TableSet() = default;

  /// `metadata` holds at least `ops::metadata_bytes`. Updates also need a `step` record on the device.
  TableSet(const Layout& layout, Span<std::byte> metadata, StepRecord* step = nullptr)
      : layout_(layout), storage_(metadata) {
    contents_.list.step = step;
  }

  const Layout& layout() const { return layout_; }
  StepRecord* step_record() const { return contents_.list.step; }
  /// In device memory, where the caller's own kernels can test it. Null until the set is bound.
  FaultRecord* fault_record() const { return contents_.list.faults; }

 private:
  friend detail::Access;

  Layout layout_;
  Span<std::byte> storage_;
  struct Contents {
    detail::TableList list;
    detail::StateRoom state_room;
    detail::Encodings encodings;
    FaultRecord* own_faults = nullptr;  // Of `ops::quantize`, between its check and its writes.
  } contents_;
};

TBE_NAMESPACE_END
