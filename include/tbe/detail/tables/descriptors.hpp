// How kernels see the tables and the features: the resolvers, which alone decide bounds, padding and pruning, and the
// descriptors that `ops::bind` writes to the device.
#pragma once

#include "../../core/bag_map.hpp"
#include "../../core/integer_span.hpp"
#include "../../core/layout.hpp"
#include "../../core/records.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// What an id stands for. One that is neither `present` nor `bad` is `no_row`, the padding row or a pruned row.
///
/// In a hot loop do not declare it const: GCC 12 then packs the flags into a register instead of branching on them.
struct Resolved {
  std::int64_t row;  // It means nothing unless `present`.
  bool present;
  bool bad;
};

/// For a table whose ids are its rows. Its kernels take this one, and so carry nothing for the other kinds of table.
struct PlainResolver {
  /// No row has this number, since a table has fewer than 2^32.
  static constexpr std::uint32_t no_padding = 0xffffffff;

  std::uint32_t rows;
  std::uint32_t padding_row = no_padding;

  /// Read as unsigned numbers, the ids within the table are those below this.
  template <class Id>
  TBE_HOST_DEVICE std::make_unsigned_t<Id> bound() const {
    using Unsigned = std::make_unsigned_t<Id>;
    return min<Unsigned>(rows, ~(~Unsigned{0} >> 1));
  }

  template <class Id>
  TBE_HOST_DEVICE Resolved resolve(Id id) const {
    const bool within = static_cast<std::make_unsigned_t<Id>>(id) < bound<Id>();
    return {id, TBE_DETAIL_LIKELY(within) && TBE_DETAIL_LIKELY(static_cast<std::uint32_t>(id) != padding_row),
            !within && id != no_row};
  }

  TBE_HOST_DEVICE bool has_padding() const { return padding_row != no_padding; }
  /// A padding id does not count in its bag's length.
  TBE_HOST_DEVICE bool is_padding(std::int64_t id) const { return has_padding() && id == std::int64_t{padding_row}; }
};

/// For a table of any kind.
struct Resolver {
  PlainResolver ids;
  IntegerSpan remapping;  // Empty for a table that is not pruned.
  std::uint32_t stored_rows;

  template <class Id>
  TBE_HOST_DEVICE Resolved resolve(Id id) const {
    return remap(ids.resolve(id));
  }

  /// Calls that write or read whole rows reach the padding row too.
  TBE_HOST_DEVICE Resolved resolve_any_row(std::int64_t id) const { return remap(PlainResolver{ids.rows}.resolve(id)); }

  /// The second half of `resolve`, for a kernel that has the first half at hand.
  TBE_HOST_DEVICE Resolved remap(const Resolved& id) const {
    return id.present && !remapping.empty() ? PlainResolver{stored_rows}.resolve(remapping[id.row]) : id;
  }
};

struct KeyTable;
struct TableCache;
struct KeySpill;
struct Seat;
class RowKeeper;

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

  /// Sets a row's optimizer state to its initial values, with the lanes of `kernels/formats.hpp`.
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
    if (changed != nullptr) set_bits(changed[stored >> 5], 1U << (stored & 31));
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
  /// With caches: a second description, in which each cached table is its slots.
  const TableInfo* slot_tables = nullptr;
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

/// It reads nothing else of the table's record, whose clock a step may be writing beside a prefetch.
TBE_HOST_DEVICE bool is_frozen(const StepRecord& record, int table) {
  return record.tables != nullptr && record.tables[table].frozen;
}

/// Whether the next update is to be guarded. A table set that no update uses may have no record.
TBE_HOST_DEVICE bool guard_is_on(const StepRecord* record) { return record != nullptr && record->guard != 0; }

/// What the host needs to know of how the bound tables store their rows.
struct Encodings {
  std::int64_t widest_row = 0;  // In bytes.
  std::uint64_t fingerprint = 0;
  bool marks_changes = false;
  Extent memory{};  // All rows and all state lie within it.
};

/// Kinds of state that a table has room for, or needs: a bit for each state slot and each of its two shapes.
struct StateRoom {
  std::uint8_t bits = 0;

  void add(std::size_t slot, bool per_weight) {
    static_assert(2 * limits::state_slots <= 8);
    bits = static_cast<std::uint8_t>(bits | 1U << (2 * slot + (per_weight ? 1 : 0)));
  }
  bool has(std::size_t slot, bool per_weight) const { return (bits >> (2 * slot + (per_weight ? 1 : 0)) & 1) != 0; }
};

/// One for each table. Only a set with very many tables allocates, and only when it is made.
class StateRooms {
 public:
  explicit StateRooms(std::size_t tables) {
    if (tables > few_.size()) many_ = std::make_shared<std::vector<StateRoom>>(tables);
  }

  StateRoom of(int table) const { return (many_ ? many_->data() : few_.data())[table]; }
  /// What every table has room for. After a table has been given more, this may still lack it.
  StateRoom of_all() const { return all_; }

  void set(int table, StateRoom room) {
    (many_ ? many_->data() : few_.data())[table] = room;
    all_.bits &= room.bits;
  }

 private:
  std::array<StateRoom, 511> few_{};
  StateRoom all_{0xff};
  std::shared_ptr<std::vector<StateRoom>> many_;
};

/// A set's second description of its tables, in which each cached one is its slots. It is empty without caches.
struct CacheMetadata {
  TableInfo* tables = nullptr;
  FeatureInfo* features = nullptr;
  KeyTable* indexes = nullptr;
  TableCache* caches = nullptr;
};

/// Whether any keyed table of a set has these rules, each of which adds steps to an admission.
struct KeyRules {
  bool waits = false;
  bool expires = false;
};

/// A TableSet without its type: a layout, and what the host knows of its description on the device.
struct BoundTables {
  Layout layout;
  Span<std::byte> metadata;
  bool quantized = false;
  TableList list{};
  Encodings encodings{};
  FaultRecord* own_faults = nullptr;  // Of `ops::quantize`, between its check and its writes.
  StateRooms state_rooms{layout.tables().size()};
  KeyTable* indexes = nullptr;  // One for each table, if any has keys.
  KeySpill* spill = nullptr;    // Only an owner has one.
  const Seat* seats = nullptr;  // Only an owner, once a graph has captured an admission.
  RowKeeper* keeper = nullptr;  // Only an owner, once it has begun a save in the background.
  std::int64_t most_keys = 0;   // The greatest capacity among them.
  KeyRules key_rules{};
  CacheMetadata caches{};
  bool is_opened = false;  // They lie in a file, and only its overlay knows their keys and their changes.

  Status check() const {
    TBE_DETAIL_TRY(layout.status());
    return list.faults != nullptr ? Status{} : invalid("the table set is not bound: call ops::bind first");
  }
};

TBE_DETAIL_NAMESPACE_END
