// The memory of a model, for training or quantized: its tables as bytes, what they keep beside them, and its records.
#pragma once

#include "../../core/options.hpp"
#include "../../policies/detail/optimizer_traits.hpp"
#include "../stages/bind.hpp"
#include "overlay.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// What an owner asks for one table. The arrays that it lends are already there.
struct TableShape : TableBytes {
  RowEncoding encoding{};
  SlotList slots{};
  TableStep step{};  // As it starts.
  bool is_lent = false;

  TableShape() = default;
  TableShape(const RowEncoding& form, std::int64_t stored_rows) : encoding(form) {
    format = form.format;
    fp8 = form.fp8;
    rows = {nullptr, stored_rows, form.row_bytes(), form.stride()};
  }
  TableShape(const TableBytes& lent, int dim)
      : TableBytes(lent), encoding{lent.format, dim, 1, lent.fp8}, is_lent(true) {}
};

inline Status count_stored_rows(int index, const Table& table, const IntegerSpan& remapping, std::int64_t& stored) {
  if (size_of(remapping) != table.rows)
    return invalid("table {} has {} rows, but its remapping has {}", index, table.rows, remapping.size());
  if (lacks_memory(remapping)) return invalid("the remapping of table {} is a null pointer", index);
  stored = 0;
  for (std::int64_t row = 0; row < table.rows; ++row) {
    if (PlainResolver{static_cast<std::uint32_t>(table.rows)}.resolve(remapping[row]).bad)
      return invalid("table {} remaps row {} to {}, outside its {} rows", index, row, remapping[row], table.rows);
    stored = max(stored, remapping[row] + 1);
  }
  return {};
}

/// Checks the settings, and gives each table its shape. The remappings are still those on the host.
TBE_DETAIL_COLD inline Status shape_quantized(std::vector<TableShape>& tables, const Layout& layout,
                                              const std::vector<RowFormat>& formats, const QuantizedOptions& options) {
  if (size_of(formats) != layout.table_count())
    return invalid("the layout has {} tables, but there are {} row formats", layout.table_count(), formats.size());
  if (!options.remappings.empty() && options.remappings.size() != formats.size())
    return invalid("the layout has {} tables, but there are {} remappings", formats.size(), options.remappings.size());
  TBE_DETAIL_TRY(check_alignment(options.row_alignment));
  if ((options.row_alignment & (options.row_alignment - 1)) != 0)
    return invalid("the row alignment of stored tables must be a power of two, not {}", options.row_alignment);
  for (int index = 0; index < layout.table_count(); ++index) {
    const Table& table = layout.table(index);
    const RowEncoding form{Span(formats)[index], table.dim, options.row_alignment, options.fp8};
    TBE_DETAIL_TRY(check_encoding(form));
    const IntegerSpan remapping = options.remappings.empty() ? IntegerSpan() : Span(options.remappings)[index];
    std::int64_t stored = table.rows;
    if (!remapping.empty()) TBE_DETAIL_TRY(count_stored_rows(index, table, remapping, stored));
    tables.emplace_back(form, stored).remapping = remapping;
  }
  return {};
}

/// Where the rows of a table go if it gets no cache.
inline Placement ordinary(Placement placement) {
  return placement == Placement::cached ? Placement::device : placement;
}

/// One table, with views of device memory.
struct StoredTable : TableShape {
  bool is_cached = false;
  bool is_served = false;
  bool was_given_keys = false;  // By a load or `set_key_state`, even if they were none.
  /// A bit for each id or keyed row that a checkpoint gave it ahead of its version. The next delta must have them all.
  Span<const std::uint8_t> ahead;
  std::vector<std::uint8_t> ahead_storage;
  const Overlay* overlay = nullptr;  // If it was opened. Only that can read its rows.
  Buffer on_device;                  // These two if it shares no block with other tables.
  Buffer on_host;
  Buffer remapping_storage;
  Buffer spill_storage;  // Pending counts from a file that its ring has no room for.

  /// The rows as whole floats, which is what a device can clear.
  Span<float> words() const {
    return {reinterpret_cast<float*>(rows.data), divide_up<std::int64_t>(rows.rows * rows.stride, 4)};
  }

  /// Under global decay: a float for each row.
  MatrixView<std::byte> decay_marks() const {
    return {reinterpret_cast<std::byte*>(Span(state)[step.decay.rule.slot].data()), rows.rows, 4};
  }

  TBE_DETAIL_COLD void take_rows(Arena& arena) {
    rows.data = reinterpret_cast<std::byte*>(arena.take<float>(size_of(words())));
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const std::int64_t count = slots[slot].per_weight ? rows.rows * encoding.dim : rows.rows;
      state[slot] = {arena.take<float>(count), count};
    }
  }

  /// A keyed table shares nothing, so that growing gives its memory back.
  bool lies_alone(const Table& table) const { return is_lent || is_cached || table.keys; }

  /// Its index, its cache and its changed bits are in the device's own memory, wherever the rows are. They are zeros.
  template <class Device>
  TBE_DETAIL_COLD Status allocate_alone(const Table& table, bool tracks_changes, const MemorySource& source,
                                        const Device& device) {
    const Placement placement = is_cached ? Placement::cached : ordinary(table.placement);
    TableInfo shape{};
    shape.resolver.stored_rows = static_cast<std::uint32_t>(rows.rows);
    shape.stride = static_cast<std::uint32_t>(rows.stride);
    for (std::size_t slot = 0; slot < state.size(); ++slot)
      shape.resets[slot].floats =
          slot < slots.size() ? (slots[slot].per_weight ? table.dim : 1) : (state[slot].empty() ? 0 : table.dim);
    const std::size_t index_size = index.empty() ? index_bytes(table, !is_served) : 0;
    const std::size_t cache_size = is_cached && cache.empty() ? cache_bytes(table, shape) : 0;
    const std::int64_t bit_words = tracks_changes && changed.empty() ? divide_up<std::int64_t>(rows.rows, 32) : 0;
    std::size_t beside = 0;
    // The device's part first, since locking pages takes long.
    const char* purpose = is_cached ? "a table's cache, on the device" : "a table, its optimizer state and its keys";
    TBE_DETAIL_TRY(lay_out(on_device, {source, purpose}, [&](Arena& arena) {
      if (index_size != 0) index = arena.take_bytes(index_size);
      if (cache_size != 0) cache = arena.take_bytes(cache_size);
      if (bit_words != 0) changed = {arena.take<std::uint32_t>(bit_words), bit_words};
      beside = round_up(arena.bytes(), sizeof(float));
      if (!is_lent && placement == Placement::device) take_rows(arena);
    }));
    if (!is_lent && placement != Placement::device) {
      purpose = is_cached ? "a cached table, in page-locked host memory" : "a table and its optimizer state";
      TBE_DETAIL_TRY(lay_out(on_host, {source, purpose, placement}, [&](Arena& arena) { take_rows(arena); }));
    }
    return source.allocator().zeroes ? Status{} : clear_words(Span(on_device.bytes().data(), beside), device);
  }

  /// Rows start at zero, state at its slot's initial value, and no row has changed.
  template <class Device>
  TBE_DETAIL_COLD Status clear(bool is_zeros, const Device& device) const {
    if (is_lent) return {};
    if (!is_zeros) TBE_DETAIL_TRY(device.fill(words(), 0));
    if (!is_zeros) TBE_DETAIL_TRY(clear_words(changed, device));
    for (std::size_t slot = 0; slot < slots.size(); ++slot)
      if (!is_zeros || slots[slot].initial != 0) TBE_DETAIL_TRY(device.fill(state[slot], slots[slot].initial));
    return {};
  }

  /// Replaces the view of a remapping on the host with a copy of its own on the device.
  template <class Device>
  Status copy_remapping(Placement placement, const MemorySource& source, const Device& device) {
    if (is_lent || remapping.empty()) return {};
    const auto bytes = static_cast<std::size_t>(bytes_in(remapping));
    void* copy = nullptr;
    TBE_DETAIL_TRY(lay_out(remapping_storage, {source, "a remapping", placement},
                           [&](Arena& arena) { copy = arena.take_bytes(bytes).data(); }));
    return device.copy(copy, std::exchange(remapping, integers_at(copy, remapping)).data(), bytes);
  }
};

struct TableStore {
  std::vector<StoredTable> tables;
  bool tracks_changes = false;
  /// One block for each placement, of the tables that do not lie alone: small tables then share huge pages, and a
  /// model that cannot fit fails at once.
  Buffer on_device;
  Buffer managed;
  Buffer records;
  Buffer key_counts;
  StepRecord* step = nullptr;  // These two only for training tables.
  TableStep* table_steps = nullptr;
  KeySpill* spill = nullptr;  // These two only with keys.
  KeySpill::Part* spill_parts = nullptr;
  Span<std::byte> metadata;

  const StoredTable& operator[](int index) const { return Span(tables)[index]; }

  std::size_t bytes(bool on_host) const {
    std::size_t total = on_host ? 0 : on_device.size() + managed.size() + records.size() + key_counts.size();
    for (const StoredTable& table : tables) {
      total += table.is_cached == on_host ? table.on_host.size() : 0;
      total += on_host ? 0 : table.on_device.size() + table.remapping_storage.size() + table.spill_storage.size();
    }
    return total;
  }

  /// The records are left to the caller.
  template <class Device>
  TBE_DETAIL_COLD Status allocate(const BoundTables& set, Listing<TableShape> shapes, const MemorySource& source,
                                  const Device& device) {
    const Layout& layout = set.layout;
    tables = std::vector<StoredTable>(shapes.size());
    for (int index = 0; index < layout.table_count(); ++index) {
      StoredTable& table = Span<StoredTable>{tables}[index];
      static_cast<TableShape&>(table) = shapes[index];
      table.is_served = set.quantized;
      table.is_cached = needs_caches(layout, device, 0) && layout.table(index).placement == Placement::cached;
      for (std::size_t slot = 0; slot < table.slots.size(); ++slot)
        table.initial_state[slot] = table.slots[slot].initial;
      TBE_DETAIL_TRY(table.copy_remapping(ordinary(layout.table(index).placement), source, device));
    }
    TBE_DETAIL_TRY(allocate_block(set, Placement::device, source));
    TBE_DETAIL_TRY(allocate_block(set, Placement::managed, source));
    for (int index = 0; index < layout.table_count(); ++index) {
      StoredTable& table = Span<StoredTable>{tables}[index];
      if (table.lies_alone(layout.table(index)))
        TBE_DETAIL_TRY(table.allocate_alone(layout.table(index), tracks_changes, source, device).in_table(index));
    }
    for (const StoredTable& table : tables) TBE_DETAIL_TRY(table.clear(source.allocator().zeroes, device));
    return lay_out(records, {source, "the tables' metadata"}, [&](Arena& arena) {
      if (!set.quantized) step = arena.take<StepRecord>(1);
      if (!set.quantized) table_steps = arena.take<TableStep>(layout.table_count());
      if (layout.has_keys()) spill = arena.take<KeySpill>(1);
      if (layout.has_keys()) spill_parts = arena.take<KeySpill::Part>(layout.table_count());
      metadata = arena.take_bytes(bytes_for<MetadataArrays>(layout));
    });
  }

 private:
  TBE_DETAIL_COLD Status allocate_block(const BoundTables& set, Placement placement, const MemorySource& source) {
    const auto take = [&](Arena& arena) {
      for (int index = 0; index < set.layout.table_count(); ++index) {
        StoredTable& table = Span<StoredTable>{tables}[index];
        const auto bit_words = divide_up<std::int64_t>(table.rows.rows, 32);
        if (table.lies_alone(set.layout.table(index))) continue;
        if (ordinary(set.layout.table(index).placement) == placement) table.take_rows(arena);
        if (tracks_changes && placement == Placement::device)
          table.changed = {arena.take<std::uint32_t>(bit_words), bit_words};
      }
    };
    Arena needed;
    take(needed);
    if (needed.bytes() < Arena::alignment) return {};
    const char* purpose = set.quantized ? "the tables" : "the tables and their optimizer state";
    return lay_out(placement == Placement::device ? on_device : managed, {source, purpose, placement}, take);
  }
};

TBE_DETAIL_NAMESPACE_END
