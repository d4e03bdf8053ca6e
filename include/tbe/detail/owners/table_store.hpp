// The memory of a model, for training or quantized: its tables as bytes, what they keep beside them, and its records.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "../../cache/detail/describe.hpp"
#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../../ops/bind.hpp"
#include "../arena.hpp"
#include "../update/optimizer_traits.hpp"
#include "buffer.hpp"
#include "staging.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// What every training table keeps beside its weights and its own state.
struct BesideWeights {
  bool changed_bits = false;
};

/// Where the rows of a table go if it gets no cache.
inline Placement ordinary(Placement placement) {
  return placement == Placement::cached ? Placement::device : placement;
}

/// One table. The views are of device memory, once the store has allocated it.
struct StoredTable {
  RowEncoding encoding;
  ByteRows rows;
  SlotList slots;
  std::array<Span<float>, limits::state_slots> state{};
  Span<std::uint32_t> changed;
  IntegerSpan remapping;
  Buffer remapping_storage;
  BesideWeights beside;
  Span<std::byte> index;  // These two if it has keys.
  KeyCounts* key_counts = nullptr;
  Span<std::byte> cache;
  Buffer own_storage;  // These two if it shares no block with other tables.
  Buffer index_storage;
  Buffer cache_storage;  // If it has this, `own_storage` is on the host.

  void set_shape(const RowEncoding& form, std::int64_t stored_rows) {
    encoding = form;
    rows = {nullptr, stored_rows, form.row_bytes(), form.stride()};
  }

  /// The rows as whole floats, which is what a device can clear.
  Span<float> words() const {
    return {reinterpret_cast<float*>(rows.data), divide_up<std::int64_t>(rows.rows * rows.stride, 4)};
  }

  TBE_DETAIL_COLD void take_rows(Arena& arena) {
    rows.data = reinterpret_cast<std::byte*>(arena.take<float>(size_of(words())));
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const std::int64_t count = slots[slot].per_weight ? rows.rows * encoding.dim : rows.rows;
      state[slot] = {arena.take<float>(count), count};
    }
  }

  TBE_DETAIL_COLD void take_changed_bits(Arena& arena) {
    const auto bit_words = divide_up<std::int64_t>(rows.rows, 32);
    if (beside.changed_bits) changed = {arena.take<std::uint32_t>(bit_words), bit_words};
  }

  void take_arrays(Arena& arena) {
    take_rows(arena);
    take_changed_bits(arena);
  }

  /// `cached` says whether it is to have a cache, which its placement alone does not on every device.
  TBE_DETAIL_COLD Status allocate_alone(const Table& table, bool cached, const MemorySource& source) {
    if (!cached) {
      return lay_out(own_storage, {source, "a table and its optimizer state", ordinary(table.placement)},
                     [&](Arena& arena) { take_arrays(arena); });
    }
    // The cache first, since pinning takes long.
    TBE_DETAIL_TRY(allocate_cache(table, source));
    return lay_out(own_storage, {source, "a cached table, in pinned host memory", Placement::cached},
                   [&](Arena& arena) { take_rows(arena); });
  }

  TBE_DETAIL_COLD Status allocate_cache(const Table& table, const MemorySource& source) {
    TableInfo shape{};
    shape.resolver.stored_rows = static_cast<std::uint32_t>(rows.rows);
    shape.stride = static_cast<decltype(shape.stride)>(rows.stride);
    for (std::size_t slot = 0; slot < slots.size(); ++slot)
      shape.resets[slot].floats = slots[slot].per_weight ? encoding.dim : 1;
    return lay_out(cache_storage, {source, "a table's cache, on the device", Placement::device}, [&](Arena& arena) {
      cache = arena.take_bytes(round_up(cache_bytes(table, shape), sizeof(float)));
      take_changed_bits(arena);
    });
  }

  /// Rows start at zero, state at its slot's initial value, and no row has changed.
  template <class Device>
  TBE_DETAIL_COLD Status clear(bool is_zeros, const Device& device) const {
    if (!is_zeros) TBE_DETAIL_TRY(device.fill(words(), 0));
    if (!is_zeros) TBE_DETAIL_TRY(clear_words(changed, device));
    if (!is_zeros && !cache.empty()) TBE_DETAIL_TRY(clear_words(cache, device));
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      if (!is_zeros || slots[slot].initial != 0) TBE_DETAIL_TRY(device.fill(state[slot], slots[slot].initial));
    }
    return {};
  }

  /// The same memory, as `ops::bind` takes it.
  template <class emb_t>
  TableMemory<emb_t> memory() const {
    if constexpr (std::is_same_v<emb_t, Quantized>) {
      return {encoding.format, rows, remapping, encoding.fp8, index, key_counts, cache};
    } else {
      const std::int64_t stride = rows.stride / std::int64_t{sizeof(emb_t)};
      TableMemory<emb_t> typed{{reinterpret_cast<emb_t*>(rows.data), rows.rows, encoding.dim, stride},
                               state,
                               {},
                               changed,
                               index,
                               key_counts,
                               cache};
      for (std::size_t slot = 0; slot < slots.size(); ++slot) typed.initial_state[slot] = slots[slot].initial;
      return typed;
    }
  }

  bool is_cached() const { return cache_storage.size() != 0; }
};

/// The small arrays of a model. Only training tables have a step record.
struct StoredRecords {
  StepRecord* step = nullptr;
  TableStep* table_steps = nullptr;
  Span<std::byte> metadata;

  StoredRecords() = default;
  TBE_DETAIL_COLD StoredRecords(Arena& arena, const Layout& layout, bool trains)
      : step(trains ? arena.take<StepRecord>(1) : nullptr),
        table_steps(trains ? arena.take<TableStep>(layout.table_count()) : nullptr),
        metadata(arena.take_bytes(ops::metadata_bytes(layout))) {}
};

/// An owner first gives each table its shape and its state slots, and then calls `allocate`.
class TableStore {
 public:
  TableStore() = default;
  TableStore(const Layout& layout, bool trains) : tables_(layout.tables().size()), trains_(trains) {}

  Span<StoredTable> tables() { return tables_; }
  const StoredTable& table(int index) const { return Span(tables_)[index]; }
  const StoredRecords& records() const { return records_; }

  std::size_t bytes() const {
    std::size_t total = on_device_.bytes().size() + managed_.bytes().size() + record_storage_.bytes().size();
    for (const StoredTable& table : tables_)
      total += table.remapping_storage.size() + table.index_storage.size() +
               (table.is_cached() ? table.cache_storage : table.own_storage).size();
    return total;
  }

  std::size_t pinned_bytes() const {
    std::size_t total = 0;
    for (const StoredTable& table : tables_) total += table.is_cached() ? table.own_storage.size() : 0;
    return total;
  }

  /// Has `allocate` take each table's arrays as they are, from `lend(lender, index, table)`. It still makes the caches.
  void borrow(void (*lend)(const void*, int, StoredTable&), const void* lender) {
    lend_ = lend;
    lender_ = lender;
  }

  /// The records are left to the caller.
  template <class Device>
  TBE_DETAIL_COLD Status allocate(const Layout& layout, const BesideWeights& beside, const MemorySource& allocator,
                                  const Device& device) {
    caches_ = uses_caches(layout, device);
    for (StoredTable& table : tables_) table.beside = beside;
    TBE_DETAIL_TRY(lend_ != nullptr ? borrow_tables(layout, allocator, device)
                                    : make_tables(layout, allocator, device));
    return lay_out(record_storage_, {allocator, "the tables' metadata"},
                   [&](Arena& arena) { records_ = StoredRecords(arena, layout, trains_); });
  }

  template <class Device>
  Status clear_changes(const Device& device) {
    for (const StoredTable& table : tables_) TBE_DETAIL_TRY(clear_words(table.changed, device));
    return {};
  }

 private:
  template <class Device>
  TBE_DETAIL_COLD Status make_tables(const Layout& layout, const MemorySource& allocator, const Device& device) {
    TBE_DETAIL_TRY(allocate_block(layout, Placement::device, allocator));
    TBE_DETAIL_TRY(allocate_block(layout, Placement::managed, allocator));
    for (int index = 0; index < layout.table_count(); ++index) {
      const Table& table = layout.table(index);
      if (lies_alone(layout, index))
        TBE_DETAIL_TRY(tables()[index].allocate_alone(table, gets_cache(table), allocator).in_table(index));
    }
    for (const StoredTable& table : tables_) TBE_DETAIL_TRY(table.clear(allocator.allocator().zeroes, device));
    return {};
  }

  template <class Device>
  TBE_DETAIL_COLD Status borrow_tables(const Layout& layout, const MemorySource& allocator, const Device& device) {
    for (int index = 0; index < layout.table_count(); ++index) {
      StoredTable& table = tables()[index];
      if (gets_cache(layout.table(index))) {
        TBE_DETAIL_TRY(table.allocate_cache(layout.table(index), allocator).in_table(index));
        TBE_DETAIL_TRY(clear_words(table.cache, device));
      }
      lend_(lender_, index, table);
    }
    return {};
  }

  bool gets_cache(const Table& table) const { return caches_ && table.placement == Placement::cached; }

  /// A large keyed table has a block of its own, so that growing gives its memory back.
  bool lies_alone(const Layout& layout, int index) const {
    constexpr std::int64_t large = 1 << 24;
    return gets_cache(layout.table(index)) ||
           (layout.table(index).keys && table(index).rows.rows * table(index).rows.stride >= large);
  }

  /// One block for all tables of a placement: small tables share huge pages, and a model that cannot fit fails at once.
  TBE_DETAIL_COLD Status allocate_block(const Layout& layout, Placement placement, const MemorySource& allocator) {
    std::vector<StoredTable*> members;
    for (int index = 0; index < layout.table_count(); ++index) {
      if (ordinary(layout.table(index).placement) == placement && !lies_alone(layout, index))
        members.push_back(&tables()[index]);
    }
    if (members.empty()) return {};
    const char* purpose = trains_ ? "the tables and their optimizer state" : "the tables";
    return lay_out(placement == Placement::device ? on_device_ : managed_, {allocator, purpose, placement},
                   [&](Arena& arena) {
                     for (StoredTable* table : members) table->take_arrays(arena);
                   });
  }

  std::vector<StoredTable> tables_;
  bool trains_ = false;
  bool caches_ = false;
  void (*lend_)(const void*, int, StoredTable&) = nullptr;
  const void* lender_ = nullptr;
  Buffer on_device_;
  Buffer managed_;
  Buffer record_storage_;
  StoredRecords records_;
};

}  // namespace detail
TBE_NAMESPACE_END
