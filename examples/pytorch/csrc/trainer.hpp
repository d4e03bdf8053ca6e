// Tables that train.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "optimizers.hpp"
#include "tables.hpp"

namespace tbe_torch {

inline tbe::SparseGradient arrays_of(const Gradient& given) {
  if (given.buffer != nullptr) return given.buffer->view();
  tbe::SparseGradient arrays{given.tables.span<std::int32_t>(), given.rows.span<std::int64_t>(),
                             given.values.matrix<float>(), given.count, given.starts.span<std::int64_t>()};
  arrays.prefetched = given.prefetched != 0;
  if (given.marks.cols != 0) arrays.marks = given.marks.span<std::uint8_t>().data();
  return arrays;
}

/// Calls `use` with a tbe::GradientList. One buffer or two go as they are, so their values need not be written out.
template <class Use>
void with_gradients(const GradientsCall& call, const Use& use) {
  const tbe::Span<Gradient> given = call.gradients.span<Gradient>();
  if (given.size() == 1 && given[0].buffer != nullptr) return use(*given[0].buffer);
  if (given.size() == 2 && given[0].buffer != nullptr && given[1].buffer != nullptr)
    return use({*given[0].buffer, *given[1].buffer});
  std::vector<tbe::SparseGradient> list;
  for (const Gradient& gradient : given) list.push_back(arrays_of(gradient));
  use(tbe::Span<const tbe::SparseGradient>(list));
}

template <class emb_t>
std::vector<tbe::TableMemory<emb_t>> memory_of(tbe::Span<const TableDescription> tables) {
  std::vector<tbe::TableMemory<emb_t>> list;
  for (const TableDescription& table : tables) {
    tbe::TableMemory<emb_t>& memory = list.emplace_back();
    memory.weights = table.weights.matrix<emb_t>();
    for (std::size_t slot = 0; slot < memory.state.size(); ++slot) memory.state[slot] = table.state[slot].span<float>();
    memory.changed = table.changed.span<std::uint32_t>();
    memory.index = table.index.span<std::byte>();
  }
  return list;
}

/// `Optimizers` is a OneOf.
template <class emb_t, class Optimizers, class Pooling>
struct Trainer : Tables<tbe::EmbeddingBags<std::int64_t, emb_t, typename Optimizers::type, Pooling, Device>> {
  using Bags = tbe::EmbeddingBags<std::int64_t, emb_t, typename Optimizers::type, Pooling, Device>;

  static void create(Trainer* /*none*/, Description& description) {
    const tbe::Layout layout = layout_of<Pooling>(description);
    const tbe::Span<TableDescription> tables = description.tables.span<TableDescription>();
    tbe::TrainingOptions options;
    options.track_changes = description.tracks_changes != 0;
    const auto memory = memory_of<emb_t>(tables);
    Bags bags = Bags::borrow(layout, memory, Optimizers::make(tables), options, device_of(description.on));
    bags.set_rounding(static_cast<tbe::Rounding>(description.rounding));
    bags.set_max_gradient(description.max_gradient);
    bags.set_allow_not_finite(description.allow_not_finite != 0);
    for (int table = 0; table < layout.table_count(); ++table) bags.set_rate_factor(table, tables[table].rate_factor);
    tbe::TableStep* table_steps = bags.step_record().tables;
    auto* trainer = new Trainer{{std::move(bags), description.scalars, table_steps}};
    description.owner = trainer;
    description.layout = &trainer->bags.layout();
  }

  static void destroy(Trainer* self, On& /*on*/) { delete self; }

  /// For a schedule of momentum. Every step reads the owner's list anew, and these settings decide nothing else.
  static void retune(Trainer* self, Description& description) {
    const_cast<typename Optimizers::type&>(self->bags.optimizer()) =
        Optimizers::make(description.tables.span<TableDescription>());
  }

  /// `values` has an int for each table, on the host.
  static void set_frozen(Trainer* self, TableCall& call) {
    int table = 0;
    for (const int frozen : call.values.span<int>()) self->bags.set_frozen(table++, frozen != 0, device_of(call.on));
  }

  /// To the host, as lookups see them.
  static void read_rows(Trainer* self, TableCall& call) {
    self->take_for_reading(call.on);
    self->bags.read_rows(call.table, call.first_row, call.values.span<float>(), device_of(call.on));
  }

  /// `values` receives the row of each key, or -1.
  static void find_keys(Trainer* self, RowsCall& call) {
    tbe::check(tbe::ops::find_keys(self->bags.tables(), self->ids_of(call), call.values.span<std::int64_t>(),
                                   device_of(call.on)));
  }

  static void weight_gradient([[maybe_unused]] Trainer* self, [[maybe_unused]] LookupCall& call) {
    if constexpr (std::is_same_v<Pooling, tbe::Sequence>) {
      throw std::runtime_error("pooling='sequence' takes no per-sample weights");
    } else {
      self->take_for_reading(call.on);
      self->with_batch(call, [&](const auto& batch) {
        self->bags.weight_gradient(batch, call.values.matrix<const float>(),
                                   tbe::Span(call.weight_gradient, call.index_count), device_of(call.on));
      });
    }
  }

  static void backward(Trainer* self, LookupCall& call) {
    self->step(call.on, [&] {
      self->with_batch(call, [&](const auto& batch) {
        self->bags.backward(batch, call.values.matrix<const float>(), device_of(call.on));
      });
    });
  }

  static void sparse_backward(Trainer* self, LookupCall& call) {
    self->with_batch(call, [&](const auto& batch) {
      self->bags.sparse_backward(batch, call.values.matrix<const float>(), *call.result, device_of(call.on));
    });
  }

  static void apply(Trainer* self, GradientsCall& call) {
    self->step(call.on, [&] {
      with_gradients(call, [&](tbe::GradientList list) { self->bags.apply(list, device_of(call.on)); });
    });
  }

  static void merge(Trainer* self, GradientsCall& call) {
    with_gradients(call, [&](tbe::GradientList list) { self->bags.merge(list, *call.result, device_of(call.on)); });
  }

  static void to_dense(Trainer* self, GradientsCall& call) {
    with_gradients(
        call, [&](tbe::GradientList list) { self->bags.to_dense(list, call.dense.span<float>(), device_of(call.on)); });
  }

  /// An update that refuses a row throws, but has stepped the others, so the module's count must follow it.
  template <class Update>
  void step(const On& on, const Update& update) {
    const Scalars changed{this->scalars.step, nullptr, nullptr, this->scalars.max_counter, this->scalars.decay_clocks};
    this->take(on);
    try {
      update();
    } catch (const tbe::Error& error) {
      if (error.status().code() == tbe::Code::not_finite) this->give(on, changed);
      throw;
    }
    this->give(on, changed);
    this->poll(on);
  }
};

}  // namespace tbe_torch
