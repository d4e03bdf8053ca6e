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

inline std::vector<tbe::SparseGradient> gradients_of(const GradientsCall& call) {
  std::vector<tbe::SparseGradient> list;
  for (const Gradient& given : call.gradients.span<Gradient>()) {
    list.push_back({given.tables.span<std::int32_t>(), given.rows.span<std::int64_t>(), given.values.matrix<float>(),
                    given.count, given.starts.span<std::int64_t>()});
    // Without its marks, `apply` would also train the keys that the lookup showed as absent.
    if (given.marks.cols != 0) list.back().marks = given.marks.span<std::uint8_t>().data();
  }
  return list;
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

/// `Optimizers` is Same or Mixed. The gradient has the type of the output.
template <class emb_t, class Optimizers, class Pooling, class output_t>
struct Trainer : Tables<tbe::EmbeddingBags<std::int64_t, emb_t, typename Optimizers::type, Pooling, Device>, output_t> {
  using Bags = tbe::EmbeddingBags<std::int64_t, emb_t, typename Optimizers::type, Pooling, Device>;

  /// With room for the worst case, so that the host never waits to learn a size.
  tbe::GradientBuffer result{tbe::Compact{tbe::limits::weights}};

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
    description.owner = new Trainer{{std::move(bags), table_steps}};
  }

  static void destroy(Trainer* self, On& /*on*/) { delete self; }

  /// To the host, as lookups see them.
  static void read_rows(Trainer* self, TableCall& call) {
    self->take(call.scalars, call.on);
    self->bags.read_rows(call.table, call.first_row, call.values.span<float>(), device_of(call.on));
  }

  static void weight_gradient([[maybe_unused]] Trainer* self, [[maybe_unused]] LookupCall& call) {
    if constexpr (std::is_same_v<Pooling, tbe::Sequence>) {
      throw std::runtime_error("pooling='sequence' takes no per-sample weights");
    } else {
      self->take(call.scalars, call.on);
      self->bags.weight_gradient(self->batch_of(call), call.values.matrix<const output_t>(),
                                 tbe::Span(call.weight_gradient, call.index_count), device_of(call.on));
    }
  }

  /// An update that refuses a row throws, but has stepped the others, so the module's count must follow it.
  template <class Update>
  void step(const Scalars& scalars, On& on, const Update& update) {
    const Scalars changed{scalars.step, nullptr, nullptr, scalars.max_counter, scalars.decay_clocks};
    try {
      update();
    } catch (const tbe::Error& error) {
      if (error.status().code() == tbe::Code::not_finite) this->give(changed, on);
      throw;
    }
    this->give(changed, on);
    this->poll(on);
  }

  static void backward(Trainer* self, LookupCall& call) {
    self->take(call.scalars, call.on);
    self->step(call.scalars, call.on, [&] {
      self->bags.backward(self->batch_of(call), call.values.matrix<const output_t>(), device_of(call.on));
    });
  }

  static void apply(Trainer* self, GradientsCall& call) {
    const auto list = gradients_of(call);
    self->take(call.scalars, call.on);
    self->step(call.scalars, call.on,
               [&] { self->bags.apply(tbe::Span<const tbe::SparseGradient>(list), device_of(call.on)); });
  }

  static void sparse_backward(Trainer* self, LookupCall& call) {
    self->bags.sparse_backward(self->batch_of(call), call.values.matrix<const output_t>(), self->result,
                               device_of(call.on));
  }

  static void merge(Trainer* self, GradientsCall& call) {
    const auto list = gradients_of(call);
    self->bags.merge(tbe::Span<const tbe::SparseGradient>(list), self->result, device_of(call.on));
  }

  /// What `copy_result` has to copy: on the host what is in use, and otherwise all that may be.
  static void measure_result(Trainer* self, GradientsCall& call) {
    const tbe::SparseGradient& view = self->result.view();
    auto entries = static_cast<std::int64_t>(view.tables.size());
    std::int64_t floats = view.values.cols;
    if constexpr (Device::on_host) {
      entries = *view.count;
      floats = entries == 0 ? 0 : view.starts[entries - 1] + self->bags.layout().table(view.tables[entries - 1]).dim;
    }
    call.result.rows.cols = entries;
    call.result.values.cols = floats;
    call.result.marks.cols = view.marks == nullptr ? 0 : entries;
  }

  static void copy_result(Trainer* self, GradientsCall& call) {
    const tbe::SparseGradient& view = self->result.view();
    const auto copy = [&](const Array& to, const auto* from) {
      copy_within(call.on, to.data, from, static_cast<std::size_t>(to.cols) * sizeof *from);
    };
    copy(call.result.tables, view.tables.data());
    copy(call.result.rows, view.rows.data());
    copy(call.result.starts, view.starts.data());
    copy(call.result.values, view.values.data);
    copy(call.result.marks, view.marks);
    copy_within(call.on, call.result.count, view.count, sizeof *view.count);
  }

  static void result_to_dense(Trainer* self, GradientsCall& call) {
    self->bags.to_dense({self->result}, call.dense.span<float>(), device_of(call.on));
  }
};

}  // namespace tbe_torch
