// Tables in the caller's memory, as the operations see them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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

namespace detail {

/// Which ids name a row of a table.
struct RowRule {
  std::int64_t rows;
  std::int64_t padding_row;

  TBE_HOST_DEVICE bool in_range(std::int64_t id) const {
    return static_cast<std::uint64_t>(id) < static_cast<std::uint64_t>(rows);
  }
  TBE_HOST_DEVICE bool has_row(std::int64_t id) const {
    return TBE_DETAIL_LIKELY(in_range(id)) && TBE_DETAIL_LIKELY(id != padding_row);
  }
  TBE_HOST_DEVICE bool is_bad(std::int64_t id) const { return !in_range(id) && id != no_row; }
};

/// From ids to stored rows.
struct Pruning {
  static constexpr std::int64_t bad = -2;

  IntegerSpan remapping;  // Empty for a table that is not pruned.
  std::int64_t stored_rows;

  /// The stored row, `no_row` or `bad`.
  TBE_HOST_DEVICE std::int64_t find(const RowRule& rule, std::int64_t id) const {
    if (!rule.has_row(id)) return rule.is_bad(id) ? bad : no_row;
    if (remapping.empty()) return id;
    const std::int64_t row = remapping[id];
    return RowRule{stored_rows, no_row}.is_bad(row) ? bad : row;
  }
};

/// A table as bytes, whatever its type.
struct RowStorage {
  std::byte* data;
  std::int64_t stride;
  std::int32_t row_bytes;
  RowEncoding encoding;
  Pruning pruning;
  std::uint32_t* changed;

  TBE_HOST_DEVICE std::byte* row(std::int64_t stored) const { return data + stored * stride; }

  /// Other threads may be marking rows of the same word.
  TBE_HOST_DEVICE void mark_changed(std::int64_t stored) const {
    if (changed == nullptr) return;
#ifdef __CUDA_ARCH__
    atomicOr(changed + (stored >> 5), 1U << (stored & 31));
#else
    __atomic_fetch_or(changed + (stored >> 5), 1U << (stored & 31), __ATOMIC_RELAXED);
#endif
  }
};

struct StateReset {
  std::int32_t floats;  // For each row.
  float value;
};

struct TableInfo {
  void* data;
  std::int64_t stride;  // In elements; of a quantized table, in bytes.
  RowRule rule;
  std::int32_t dim;
  std::int32_t first_feature;  // Its features are a run of TableList::table_features.
  std::int32_t feature_count;
  std::int64_t rows_before;
  std::int64_t weights_before;
  std::int64_t id;
  std::int64_t first_row;
  float* state[limits::state_slots];
  StateReset resets[limits::state_slots];
  RowStorage storage;
};

/// It repeats what a lookup needs of the feature's table, so that a GPU thread starts with two loads, not a chain.
struct alignas(16) FeatureInfo {
  const void* data;
  std::uint32_t row_bytes;
  std::uint32_t rows;
  std::uint32_t padding_row;  // All ones for none, which no row is.
  std::int32_t table;
  Columns columns;

  TBE_HOST_DEVICE RowRule rule() const { return {rows, padding_row < rows ? std::int64_t{padding_row} : no_row}; }
};

/// The metadata of a TableSet. The pointers are into device memory.
struct TableList {
  const TableInfo* tables = nullptr;
  const FeatureInfo* features = nullptr;
  const std::int32_t* table_features = nullptr;  // The features, grouped by table.
  FaultRecord* faults = nullptr;
  StepRecord* step = nullptr;
  std::int32_t table_count = 0;
  std::int32_t feature_count = 0;

  TBE_HOST_DEVICE const TableInfo& table_of(int feature) const { return tables[features[feature].table]; }

  TBE_HOST_DEVICE Span<const std::int32_t> features_of(const TableInfo& table) const {
    return {table_features + table.first_feature, table.feature_count};
  }
};

/// Which kinds of state every bound table has room for: a bit for each slot.
struct StateRoom {
  unsigned per_row = ~0U;
  unsigned per_weight = ~0U;
};

/// What the host needs to know of how the bound tables store their rows.
struct Encodings {
  std::int64_t widest_row = 0;  // In bytes.
  std::uint64_t fingerprint = 0;
  bool marks_changes = false;
};

}  // namespace detail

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
    FaultRecord* verdict = nullptr;  // Of `ops::quantize`, between its check and its writes.
  } contents_;
};

TBE_NAMESPACE_END
