// An owner whose tables are PyTorch's tensors, and the calls that training and serving share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <utility>
#include <vector>

#include "device.hpp"
#include "interface.hpp"

namespace tbe_torch {

/// Sequences without padding have an output of another shape, and so are a type of their own.
using AnyPooling = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>;

inline tbe::Table table_of(const TableDescription& described) {
  tbe::Table table(described.name, described.weights.rows, described.dim);
  table.padding_row = described.padding_row;
  table.id = described.id;
  table.first_row = described.first_row;
  table.cache_rows = described.cache_rows;
  table.placement = static_cast<tbe::Placement>(described.placement);
  if (described.admit_after != 0) {
    tbe::Keys& keys = table.keys.emplace();
    if (!std::isnan(described.low)) keys.initial = tbe::Uniform{described.low, described.high};
    keys.admit_after = described.admit_after;
    keys.eviction = static_cast<tbe::Eviction>(described.eviction);
    keys.evict_after = described.evict_after;
  }
  return table;
}

template <class Pooling>
tbe::Layout layout_of(const Description& description) {
  std::vector<tbe::Table> tables;
  for (const TableDescription& described : description.tables.span<TableDescription>()) {
    tbe::Table table = table_of(described);
    if (table.keys && description.layout != nullptr)
      table.keys->initial = description.layout->table(static_cast<int>(tables.size())).keys->initial;
    tables.push_back(std::move(table));
  }
  const tbe::Span<int> features = description.features.span<int>();
  tbe::Layout layout(std::move(tables), std::vector<int>(features.begin(), features.end()));
  if constexpr (std::is_same_v<Pooling, AnyPooling>) {
    int feature = 0;
    for (const int pooling : description.poolings.span<int>()) {
      if (pooling == mean_pooling) layout = tbe::with_pooling<Pooling>(layout, feature, tbe::Mean{});
      if (pooling == max_pooling) layout = tbe::with_pooling<Pooling>(layout, feature, tbe::Max{});
      if (pooling > 0) layout = tbe::with_pooling<Pooling>(layout, feature, tbe::Sequence{pooling});
      ++feature;
    }
  }
  tbe::check(layout.status());
  return layout;
}

/// Python calls the static functions, each of which is compiled only if it is exported.
template <class Bags>
struct Tables {
  Bags bags;
  Scalars scalars{};
  tbe::TableStep* table_steps = nullptr;  ///< In device memory. A server has none.

  static tbe::Batch<std::int64_t> batch_of(const LookupCall& call) {
    const auto offsets = [&](auto type) {
      return tbe::Offsets(static_cast<const decltype(type)*>(call.offsets), call.offset_count);
    };
    tbe::Batch<std::int64_t> batch{{static_cast<const std::int64_t*>(call.indices), call.index_count},
                                   call.offsets_are_64_bit != 0 ? offsets(std::int64_t{}) : offsets(std::int32_t{}),
                                   {call.weights, call.weights == nullptr ? 0 : call.index_count}};
    if (call.ranks != 0) batch.batch_sizes = tbe::BatchSizes{{call.sizes, call.size_count}, call.ranks};
    batch.bounds = static_cast<tbe::Bounds>(call.bounds);
    return batch;
  }

  /// Calls `use` with the plan if there is one, and otherwise with the batch.
  template <class Use>
  static void with_batch(const LookupCall& call, const Use& use) {
    call.plan != nullptr ? use(*call.plan) : use(batch_of(call));
  }

  static tbe::RowIds<std::int64_t> ids_of(const RowsCall& call) {
    return {call.tables.span<const std::int32_t>(), call.rows.span<const std::int64_t>()};
  }

  void poll(const On& on) const {
    if (on.polls != 0) bags.poll(device_of(on));
  }

  /// Copies the module's tensors to the step record. The host reads none of them.
  void take(const On& on) const {
    each_scalar(scalars, [&](auto* tensor, auto* field) { copy_within(on, field, tensor, sizeof *field); });
    if (scalars.decay_clocks != nullptr) copy_within(on, own_clocks(), clocks_at(scalars.decay_clocks, clock_bytes));
  }

  /// Only global decay makes a row's value depend on the step record.
  void take_for_reading(const On& on) const {
    if (scalars.decay_clocks != nullptr) take(on);
  }

  void give(const On& on) const { give(on, scalars); }
  void give(const On& on, const Scalars& changed) const {
    each_scalar(changed, [&](auto* tensor, auto* field) { copy_within(on, tensor, field, sizeof *field); });
    if (changed.decay_clocks != nullptr) copy_within(on, clocks_at(changed.decay_clocks, clock_bytes), own_clocks());
  }

  static void forward(Tables* self, LookupCall& call) {
    self->take_for_reading(call.on);
    with_batch(call,
               [&](const auto& batch) { self->bags.forward(batch, call.values.span<float>(), device_of(call.on)); });
    self->poll(call.on);
  }

  static void prefetch(Tables* self, LookupCall& call) {
    self->take(call.on);
    self->bags.prefetch(batch_of(call), *call.plan, device_of(call.on));
  }

  static void update_rows(Tables* self, RowsCall& call) {
    tbe::UpdateOptions options;
    options.reset_state = call.reset_state != 0;
    self->take(call.on);
    self->bags.update_rows(ids_of(call), call.values.span<const float>(), options, device_of(call.on));
    self->poll(call.on);
  }

  static void gather_rows(Tables* self, RowsCall& call) {
    self->take_for_reading(call.on);
    self->bags.gather_rows(ids_of(call), call.values.span<float>(), device_of(call.on));
    self->poll(call.on);
  }

  static void erase(Tables* self, RowsCall& call) {
    self->bags.erase(ids_of(call), device_of(call.on));
    self->poll(call.on);
  }

  /// `values` is five int64 on the host, in the order of Python's KeyCounts. It does not wait for the device.
  static void key_counts(Tables* self, TableCall& call) {
    const tbe::KeyCounts counts = self->bags.key_counts(call.table);
    const std::array words{counts.held, counts.admitted, counts.evicted, counts.refused, counts.forgotten};
    std::copy(words.begin(), words.end(), static_cast<std::int64_t*>(call.values.data));
  }

  /// `values` receives the table's `key_state`, which lasts until this thread's next such call.
  static void read_keys(Tables* self, TableCall& call) {
    thread_local std::vector<std::int64_t> words;
    words = self->bags.key_state(call.table, device_of(call.on));
    call.values = array_of(tbe::Span<std::int64_t>(words));
  }

  static void write_keys(Tables* self, TableCall& call) {
    self->bags.set_key_state(call.table, call.values.span<const std::int64_t>(), device_of(call.on));
  }

  static void flush(Tables* self, On& on) { self->bags.flush(device_of(on)); }
  static void synchronize(Tables* self, On& on) { self->bags.synchronize(device_of(on)); }

 private:
  static constexpr std::int64_t clock_bytes = 3 * sizeof(double);

  Bytes clocks_at(void* first, std::int64_t stride) const {
    return {static_cast<std::byte*>(first), bags.layout().table_count(), clock_bytes, stride};
  }

  Bytes own_clocks() const { return clocks_at(&table_steps->decay, sizeof(tbe::TableStep)); }

  template <class Copy>
  void each_scalar(const Scalars& tensors, Copy copy) const {
    tbe::StepRecord* record = bags.tables().step_record();
    if (tensors.step != nullptr) copy(tensors.step, &record->step);
    if (tensors.seed != nullptr) copy(tensors.seed, &record->seed);
    if (tensors.lr != nullptr) copy(tensors.lr, &record->lr);
    if (tensors.max_counter != nullptr) copy(tensors.max_counter, &record->max_counter);
  }
};

}  // namespace tbe_torch
