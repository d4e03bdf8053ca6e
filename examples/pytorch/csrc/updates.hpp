// The kernels that change tables.
#pragma once

#include <algorithm>
#include <cstddef>

#include "bind.hpp"

namespace tbe_torch {

/// A step record with the values of the module's tensors, which the host does not read.
template <class On>
tbe::StepRecord* make_record(const On& on, const Training& training) {
  const tbe::StepRecord defaults;
  auto* record = reinterpret_cast<tbe::StepRecord*>(on.allocate(sizeof defaults).data());
  tbe::check(device_of(on).upload(record, &defaults, sizeof defaults));
  copy_within(on, &record->step, training.step, sizeof defaults.step);
  copy_within(on, &record->seed, training.seed, sizeof defaults.seed);
  copy_within(on, &record->lr, training.lr, sizeof defaults.lr);
  return record;
}

template <class On>
void Updates<On>::backward(const Tables& tables, const Batch& batch, const Array& gradient,
                           const Training& training) const {
  const auto device = device_of(on);
  const tbe::Layout layout = layout_of(tables);
  const auto values = gradient.matrix<const float>();
  tbe::StepRecord* record = make_record(on, training);
  Trainers::dispatch({training.optimizer.name, tables.weights[0].type}, [&](auto policy, auto element) {
    const auto optimizer = training.optimizer.as<Of<decltype(policy)>>();
    const auto set = bound_set(on, layout, memory_of<Of<decltype(element)>>(tables), record);
    with_batch(on, layout, batch, [&](const auto& typed, auto pooling) {
      using Pooling = Of<decltype(pooling)>;
      tbe::Capacity capacity;
      tbe::check(tbe::ops::capacity_of<Pooling>(layout, typed, capacity));
      tbe::Plan plan(on.allocate(tbe::ops::plan_bytes(layout, capacity, device)));
      const auto scratch = on.allocate(tbe::ops::scratch_bytes(layout, capacity, device));
      tbe::check(tbe::ops::plan<Pooling>(set, typed, plan, scratch, device));
      tbe::check(tbe::ops::backward(set, plan, values, optimizer, scratch, device));
    });
    copy_within(on, training.step, &record->step, sizeof *training.step);
    raise_faults(on, set, batch.bounds);
  });
}

template <class On>
void Updates<On>::update_rows(const Tables& tables, const NewRows& rows) const {
  if (tables.state.size() != rows.initial_state.size() * tables.weights.size())
    throw std::invalid_argument("state must have a tensor for each table and each value of initial_state");
  tbe::UpdateOptions options;
  options.reset_state = !tables.state.empty();
  ElementTypes::dispatch({tables.weights[0].type}, [&](auto element) {
    auto memory = memory_of<Of<decltype(element)>>(tables);
    for (auto& table : memory)
      std::copy(rows.initial_state.begin(), rows.initial_state.end(), table.initial_state.begin());
    const auto set = bound_set(on, layout_of(tables), memory);
    IndexTypes::dispatch({rows.rows.type}, [&](auto index) {
      using index_t = Of<decltype(index)>;
      const tbe::RowIds<index_t> ids{rows.tables, rows.rows.span<const index_t>()};
      const auto scratch = on.allocate(tbe::ops::update_bytes(set, ids, rows.values));
      tbe::check(tbe::ops::update_rows(set, ids, rows.values, options, scratch, device_of(on)));
    });
    raise_faults(on, set, tbe::Bounds::fail);
  });
}

}  // namespace tbe_torch
