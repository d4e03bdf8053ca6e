// The memory of a model: its tables, their optimizer state, its metadata and its step record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/float16.hpp"
#include "../../core/table_set.hpp"
#include "../../ops/bind.hpp"
#include "../../ops/initialize.hpp"
#include "../../policies/optimizer.hpp"
#include "../arena.hpp"
#include "table_blocks.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// What each table keeps beside its weights.
struct BesideWeights {
  Span<const StateSlot> slots;
  bool changed_bits;
};

template <class emb_t>
class TableStore {
 public:
  /// Tables start at zero, and state at its slot's initial value. The step record is left to the caller.
  template <class Device>
  TBE_DETAIL_COLD Status create(const Layout& layout, const BesideWeights& beside, const Allocator& allocator,
                                const Device& device) {
    const Span<const StateSlot> slots = beside.slots;
    memory_.resize(layout.tables().size());
    TBE_DETAIL_TRY(blocks_.allocate(
        layout, allocator, "the tables and their optimizer state",
        [&](Arena& arena, std::size_t table) { memory_[table] = take_arrays(arena, layout.tables()[table], beside); }));
    if (!allocator.zeroes) TBE_DETAIL_TRY(clear_changes(device));
    for (const TableMemory<emb_t>& table : memory_) {
      const std::size_t words = divide_up(table.weights.shape().size() * sizeof(emb_t), sizeof(float));
      if (!allocator.zeroes) TBE_DETAIL_TRY(device.fill({reinterpret_cast<float*>(table.weights.data), words}, 0));
      for (std::size_t slot = 0; slot < slots.size(); ++slot) {
        if (!allocator.zeroes || slots[slot].initial != 0)
          TBE_DETAIL_TRY(device.fill(table.state[slot], slots[slot].initial));
      }
    }

    TBE_DETAIL_TRY(records_.reserve(bytes_for<Records>(layout), allocator, "the tables' metadata"));
    Arena arena(records_.bytes());
    const Records records(arena, layout);
    tables_ = TableSet<emb_t>(layout, records.metadata, records.step);
    table_steps_ = records.table_steps;
    TBE_DETAIL_TRY(upload_each(
        table_steps_, layout.table_count(), [](std::int64_t /*table*/) { return TableStep{}; }, device));
    return ops::bind(tables_, memory_, device);
  }

  const TableSet<emb_t>& tables() const { return tables_; }
  TableStep* table_steps() const { return table_steps_; }
  const TableMemory<emb_t>& memory(int table) const { return Span(memory_)[table]; }
  std::size_t bytes() const { return blocks_.bytes() + records_.bytes().size(); }

  template <class Device>
  Status clear_changes(const Device& device) {
    for (const TableMemory<emb_t>& table : memory_)
      TBE_DETAIL_TRY(device.fill({reinterpret_cast<float*>(table.changed.data()), table.changed.size()}, 0));
    return {};
  }

  template <class Device>
  Status write_rows(int table, std::int64_t first_row, Span<const float> values, const Device& device) {
    TBE_DETAIL_TRY(transfer(table, first_row, values,
                            [&](Stored<emb_t>* rows, const float* from, std::size_t count, auto* staging) {
                              if (staging == nullptr) return device.copy(rows, from, count * sizeof(float));
                              for (std::size_t i = 0; i < count; ++i) staging[i] = static_cast<Stored<emb_t>>(from[i]);
                              return device.copy(rows, staging, count * sizeof(emb_t));
                            }));
    return mark_changed(tables_, table, {first_row, first_row + size_of(values) / memory(table).weights.cols}, device);
  }

  template <class Device>
  Status read_rows(int table, std::int64_t first_row, Span<float> values, const Device& device) const {
    return transfer(table, first_row, values,
                    [&](const Stored<emb_t>* rows, float* to, std::size_t count, auto* staging) {
                      if (staging == nullptr) return device.copy(to, rows, count * sizeof(float));
                      TBE_DETAIL_TRY(device.copy(staging, rows, count * sizeof(emb_t)));
                      for (std::size_t i = 0; i < count; ++i) to[i] = staging[i];
                      return Status{};
                    });
  }

 private:
  struct Records {
    StepRecord* step;
    TableStep* table_steps;
    Span<std::byte> metadata;

    Records(Arena& arena, const Layout& layout)
        : step(arena.take<StepRecord>(1)),
          table_steps(arena.take<TableStep>(layout.table_count())),
          metadata(arena.take_bytes(ops::metadata_bytes(layout))) {}
  };

  static TableMemory<emb_t> take_arrays(Arena& arena, const Table& table, const BesideWeights& beside) {
    // An even count, so that 16-bit tables can be cleared as floats.
    TableMemory<emb_t> memory{
        {arena.take<emb_t>(round_up<std::int64_t>(table.rows * table.dim, 2)), table.rows, table.dim}};
    for (std::size_t slot = 0; slot < beside.slots.size(); ++slot) {
      const std::int64_t count = beside.slots[slot].per_weight ? table.rows * table.dim : table.rows;
      memory.state[slot] = {arena.take<float>(count), count};
      memory.initial_state[slot] = beside.slots[slot].initial;
    }
    const auto words = divide_up<std::int64_t>(table.rows, 32);
    if (beside.changed_bits) memory.changed = {arena.take<std::uint32_t>(words), words};
    return memory;
  }

  /// Checks a range of rows, and calls `move(rows, values, count, staging)` on pieces of it. Floats need no staging.
  template <class Float, class Move>
  Status transfer(int table, std::int64_t first_row, Span<Float> values, Move move) const {
    TBE_DETAIL_TRY(check_table_number(tables_.layout(), table));
    const MatrixView<emb_t> weights = memory(table).weights;
    Range rows;
    TBE_DETAIL_TRY(check_whole_rows({table, first_row}, values, weights.shape(), rows));

    constexpr bool converts = !std::is_same_v<Stored<emb_t>, float>;
    const std::size_t piece = converts ? min(values.size(), std::size_t{1} << 20) : values.size();
    std::vector<Stored<emb_t>> staging(converts ? piece : 0);
    auto* first = reinterpret_cast<Stored<emb_t>*>(weights.row(first_row));
    for (std::size_t done = 0; done < values.size(); done += piece) {
      TBE_DETAIL_TRY(move(first + done, values.data() + done, min(piece, values.size() - done),
                          converts ? staging.data() : nullptr));
    }
    return {};
  }

  TableBlocks blocks_;
  Buffer records_;
  std::vector<TableMemory<emb_t>> memory_;
  TableSet<emb_t> tables_;
  TableStep* table_steps_ = nullptr;
};

}  // namespace detail
TBE_NAMESPACE_END
