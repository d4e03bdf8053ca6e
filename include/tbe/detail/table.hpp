// How kernels see the tables and the features: the descriptors that `ops::bind` writes to the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/bag_map.hpp"
#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../core/records.hpp"
#include "../core/row_format.hpp"
#include "../core/span.hpp"
#include "../keys/detail/key_table.hpp"
#include "extent.hpp"
#include "resolve.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct TableCache;

struct StateReset {
  std::int32_t floats;  // For each row.
  float value;
};

/// One table, for training or quantized.
struct TableInfo {
  std::byte* data;
  std::uint32_t stride;    // In bytes.
  std::int32_t row_bytes;  // Without the padding.
  std::int32_t dim;
  RowFormat format;
  Fp8Format fp8;
  Resolver resolver;
  std::int32_t first_feature;  // Its features are consecutive in TableList::table_features.
  std::int32_t feature_count;
  std::int64_t rows_before;
  std::int64_t weights_before;
  std::int64_t id;
  std::int64_t first_row;
  float* state[limits::state_slots];
  StateReset resets[limits::state_slots];
  std::uint32_t* changed;   // A bit for each row, or null.
  const KeyTable* keys;     // Null unless the table has keys.
  const TableCache* cache;  // Null unless some of its rows may have a newer copy in a cache.

  /// The number of ids. A pruned table stores fewer rows.
  TBE_HOST_DEVICE std::int64_t rows() const { return resolver.ids.rows; }
  TBE_HOST_DEVICE RowEncoding encoding() const { return {format, dim, 1, fp8}; }

  template <class T = std::byte, class Row>
  TBE_HOST_DEVICE T* row(Row stored) const {
    return reinterpret_cast<T*>(data + static_cast<std::uint64_t>(stored) * stride);
  }

  /// Sets a row's optimizer state to its initial values, with the lanes of `rows/codec.hpp`.
  template <class Lanes>
  TBE_HOST_DEVICE void reset_state(std::int64_t stored, Lanes lanes) const {
    for (int slot = 0; slot < limits::state_slots; ++slot) {
      const StateReset reset = resets[slot];
      for (int i = lanes.index; i < reset.floats; i += lanes.count)
        state[slot][stored * reset.floats + i] = reset.value;
    }
  }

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

/// It repeats what a lookup needs of the feature's table, so that a GPU thread starts with two loads, not a chain.
struct alignas(16) FeatureInfo {
  const std::byte* data;
  std::uint32_t stride;
  PlainResolver ids;
  std::int32_t table;
  Columns columns;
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
  const std::uint32_t* poolings = nullptr;  // Each feature's PoolingKind.
  const TableInfo* slot_tables =
      nullptr;  // With caches: a second description, in which each cached table is its slots.
  const FeatureInfo* slot_features = nullptr;

  bool has_caches() const { return slot_tables != nullptr; }
  TableList in_slots() const {
    TableList list = *this;
    list.tables = slot_tables;
    list.features = slot_features;
    return list;
  }

  TBE_HOST_DEVICE const TableInfo& table_of(int feature) const { return tables[features[feature].table]; }
  TBE_HOST_DEVICE Span<const std::int32_t> features_of(const TableInfo& table) const {
    return {table_features + table.first_feature, table.feature_count};
  }
};

/// What the host needs to know of how the bound tables store their rows.
struct Encodings {
  std::int64_t widest_row = 0;  // In bytes.
  std::uint64_t fingerprint = 0;
  bool marks_changes = false;
  Extent memory{};  // All rows and all state lie within it.
};

}  // namespace detail
TBE_NAMESPACE_END
