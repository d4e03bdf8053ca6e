// The kernels that change no table.
#pragma once

#include <vector>

#include "bind.hpp"

namespace tbe_torch {

/// Calls `function(table set, typed batch, pooling tag)`.
template <class On, class Function>
void look_up(const On& on, const Tables& tables, const Batch& batch, Function function) {
  const tbe::Layout layout = layout_of(tables);
  ElementTypes::dispatch({tables.weights[0].type}, [&](auto element) {
    const auto set = bound_set(on, layout, memory_of<Of<decltype(element)>>(tables));
    with_batch(on, layout, batch, [&](const auto& typed, auto pooling) { function(set, typed, pooling); });
    raise_faults(on, set, batch.bounds);
  });
}

template <class On>
void Lookups<On>::forward(const Tables& tables, const Batch& batch,
                          const std::function<float*(tbe::Shape)>& make_output) const {
  look_up(on, tables, batch, [&](const auto& set, const auto& typed, auto pooling) {
    using Pooling = Of<decltype(pooling)>;
    tbe::Shape shape;
    tbe::check(tbe::ops::output_shape<Pooling>(set.layout(), typed, shape));
    tbe::check(tbe::ops::forward<Pooling>(set, typed, tbe::Span(make_output(shape), shape.size()), device_of(on)));
  });
}

template <class On>
void Lookups<On>::weight_gradient(const Tables& tables, const Batch& batch, const Array& gradient,
                                  tbe::Span<float> result) const {
  const auto values = gradient.matrix<const float>();
  look_up(on, tables, batch, [&](const auto& set, const auto& typed, auto pooling) {
    tbe::check(tbe::ops::weight_gradient<Of<decltype(pooling)>>(set, typed, values, result, device_of(on)));
  });
}

template <class T>
std::vector<tbe::MatrixView<T>> matrices_of(const std::vector<Array>& arrays) {
  std::vector<tbe::MatrixView<T>> views;
  views.reserve(arrays.size());
  for (const Array& array : arrays) views.push_back(array.matrix<T>());
  return views;
}

template <class On>
void Lookups<On>::permute(const Permute& call) const {
  ElementTypes::dispatch({call.sources[0].type}, [&](auto element) {
    const auto sources = matrices_of<Of<decltype(element)>>(call.sources);
    const auto targets = matrices_of<Of<decltype(element)>>(call.targets);
    tbe::check(call.backward ? tbe::ops::permute_pooled_backward(call.permutation, sources, targets, device_of(on))
                             : tbe::ops::permute_pooled(call.permutation, sources, targets, device_of(on)));
  });
}

}  // namespace tbe_torch
