// Initial values, once for every device.
#pragma once

#include "../index/cache.hpp"
#include "random.hpp"
#include "row_calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The initial value of one column. `random` is `TableRandom(seed, 0, table).id(id)`.
template <class emb_t>
TBE_HOST_DEVICE emb_t initial_value(const Sampler& sampler, const RowRandom& random, int column) {
  return static_cast<emb_t>(sampler(random(static_cast<std::uint32_t>(column))));
}

/// Writes every `step`th initial value of a row, from column `first` on.
template <class emb_t>
TBE_HOST_DEVICE void write_initial_values(Span<emb_t> row, const Sampler sampler, const RowRandom random, int first = 0,
                                          int step = 1) {
  const auto dim = static_cast<int>(row.size());
  // A loop of its own, which the compiler can vectorise.
  if (sampler.kind == Sampler::Kind::uniform) {
    for (int column = first; column < dim; column += step)
      row[column] = static_cast<emb_t>(sampler.uniform(random(static_cast<std::uint32_t>(column))));
    return;
  }
  for (int column = first; column < dim; column += step) row[column] = initial_value<emb_t>(sampler, random, column);
}

/// Notes the state that a row's last key leaves behind, for `MaxCounterCall::evicted`.
TBE_HOST_DEVICE void keep_peaks(const CopyOfRow& copy, KeyState& state) {
  for (int slot = 0; slot < limits::state_slots; ++slot)
    if (copy.table.resets[slot].floats == 1)
      raise_to(state.evicted_peaks[slot], static_cast<std::int32_t>(to_bits(copy.table.state[slot][copy.row])));
}

/// Writes a new row and its state, with the lanes of `formats.hpp`. `draw` stands for `write_initial_values`.
template <class emb_t, class Lanes, class Draw>
TBE_HOST_DEVICE void start_row(const TableList& tables, const Admitted& admitted, Lanes lanes, const Draw& draw) {
  const TableInfo& table = tables.tables[admitted.table];
  const Sampler sampler = table.keys->settings.initial;
  const RowRandom bits = TableRandom(tables.step == nullptr ? 0 : tables.step->seed, 0, table).id(admitted.key);
  const int dim = table.dim;
  for_each_copy(table, admitted.row, [&](const CopyOfRow& copy) {
    draw(Span<emb_t>(copy.data<emb_t>(), dim), sampler, bits);
    if (lanes.index == 0) keep_peaks(copy, *table.keys->state);
    copy.table.reset_state(copy.row, lanes);
  });
}

/// Fills one table.
template <class emb_t>
struct InitializeCall {
  TableList tables;
  int table;
  Sampler sampler;
  std::uint64_t seed;
};

/// Draws the listed rows into the values of an update, as encoded rows that are each padded to its alignment.
template <class emb_t>
struct DrawCall {
  NamedRows rows;
  Sampler sampler;
  std::uint64_t seed;

  /// An entry that names no row is the update's to drop or to refuse.
  template <class Lanes>
  TBE_HOST_DEVICE void draw(std::int64_t entry, Lanes lanes) const {
    const std::int32_t number = rows.table_numbers[entry];
    if (number < 0 || number >= rows.tables.table_count) return;
    const TableInfo& table = rows.tables.tables[number];
    const std::int64_t id = rows.ids[entry];
    if (table.keys == nullptr && !table.resolver.resolve_any_row(id).present) return;
    const RowRandom random = TableRandom(seed, 0, table).id(id);
    auto* to = reinterpret_cast<emb_t*>(static_cast<std::byte*>(const_cast<void*>(rows.values.data)) +
                                        entry * rows.values.alignment);
    if (!table.resolver.ids.is_padding(id))
      return write_initial_values(Span<emb_t>(to, table.dim), sampler, random, lanes.index, lanes.count);
    for (int column = lanes.index; column < table.dim; column += lanes.count) to[column] = emb_t{};
  }
};

TBE_DETAIL_NAMESPACE_END
