// The checks that operations share: of a batch's pointers, and of an output or a gradient.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../cache/slots.hpp"
#include "../../core/config.hpp"
#include "../../core/float16.hpp"
#include "../../core/matrix_view.hpp"
#include "../../core/span.hpp"
#include "../../ops/bind.hpp"
#include "../../ops/shapes.hpp"
#include "../calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// An output or a gradient: either flat, or a matrix with a stride.
template <class T>
struct Values {
  T* data;
  Shape shape;
  std::int64_t stride;
  bool flat;
  bool needs_data;

  /// Checks that these are the values of `geometry`, and gives it their row stride.
  Status fit(Geometry& geometry, const char* name) const {
    const Shape wanted = geometry.output;
    if (shape.rows < 0 || shape.cols < 0 || (stride < shape.cols && shape.rows > 1)) {
      return invalid("the {name} is {} by {} with row stride {}", shape.rows, shape.cols, stride).about(name);
    }
    if (geometry.variable && stride != shape.cols && shape.rows > 1) {
      return invalid("the {name} of a variable batch must be contiguous").about(name);
    }
    if (flat || geometry.variable) {
      if (geometry.shared ? shape.size() < wanted.size() : shape.size() != wanted.size()) {
        return invalid("the {name} has {} elements, but the batch needs {}", shape.size(), wanted.size()).about(name);
      }
    } else if (shape != wanted) {
      return invalid("the {name} is {} by {}, but the batch needs {} by {}", shape.rows, shape.cols, wanted.rows,
                     wanted.cols)
          .about(name);
    }
    if (needs_data && data == nullptr && wanted.size() != 0) return invalid("the {name} is a null pointer").about(name);
    geometry.bags.row_stride = flat || wanted.rows <= 1 ? wanted.cols : stride;
    return geometry.variable ? Status{}
                             : check_count("elements of row stride", geometry.bags.row_stride, limits::total_dim);
  }
};

template <class T>
inline constexpr bool is_matrix_view = false;
template <class T>
inline constexpr bool is_matrix_view<MatrixView<T>> = true;

template <class Device, class Argument>
constexpr void require_device_memory() {
  static_assert(Device::on_host || is_view<std::decay_t<Argument>>,
                "tbe: a host container cannot be an output or a gradient, or the values of rows, on this device; pass "
                "a tbe::Span or a "
                "tbe::MatrixView of device memory");
}

template <class Device, class Argument>
auto values_of(Argument& argument) {
  if constexpr (is_matrix_view<std::remove_const_t<Argument>>) {
    using T = Stored<std::remove_pointer_t<decltype(argument.data)>>;
    return Values<T>{reinterpret_cast<T*>(argument.data), argument.shape(), argument.stride, false, Device::has_data};
  } else {
    require_device_memory<Device, Argument>();
    using T = Stored<ElementOf<Argument>>;
    return Values<T>{
        reinterpret_cast<T*>(argument.data()), {1, size_of(argument)}, size_of(argument), true, Device::has_data};
  }
}

template <class Device, class Output>
auto output_of(Output&& output) {
  static_assert(is_matrix_view<std::decay_t<Output>> || can_be_viewed<Output>,
                "tbe: the output cannot be a temporary container");
  const auto values = values_of<Device>(output);
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(values.data)>>, "tbe: the output must not be const");
  return values;
}

template <class SomeValues>
using ValueType = std::remove_const_t<std::remove_pointer_t<decltype(SomeValues::data)>>;

/// Checks a batch that an operation is about to read.
template <class Pooling, class Device, class emb_t, class index_t>
Status check_batch(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Geometry& geometry) {
  TBE_DETAIL_TRY(check_bound(tables));
  TBE_DETAIL_TRY(measure<Pooling>(tables.layout(), batch, geometry));
  if (batch.map == nullptr && batch.batch_sizes.given()) {
    return invalid("ops take a variable batch through Batch::map: fill one with ops::map_bags");
  }
  if (missing<Device>(batch.indices)) return invalid("the indices are a null pointer");
  if (missing<Device>(batch.offsets)) return invalid("the offsets are a null pointer");
  if (missing<Device>(batch.weights)) return invalid("the per-sample weights are a null pointer");
  return {};
}

template <class Pooling, class emb_t, class index_t>
Lookup<index_t> lookup_of(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Geometry& geometry) {
  const float* weights = pools<Pooling> && !batch.weights.empty() ? batch.weights.data() : nullptr;
  return {Access::contents(tables).list,
          geometry.bags,
          batch.indices.data(),
          size_of(batch.indices),
          batch.offsets,
          weights,
          batch.bounds.value_or(Bounds::fail)};
}

/// Makes a lookup that reads rows go through the caches, if its tables have any.
template <class index_t>
Status use_slots(const CacheSlots* slots, Lookup<index_t>& lookup) {
  if (!lookup.tables.has_caches()) return {};
  const SlotsHeader header = slots == nullptr ? SlotsHeader{} : Access::contents(*slots);
  if (header.tables != lookup.tables.tables || header.ids != lookup.id_count || header.wide != (sizeof(index_t) == 8))
    return invalid(
        "these tables have caches, so Batch::slots must be what ops::find_slots or ops::fill_cache wrote for the "
        "batch");
  lookup = lookup.in_slots(static_cast<const index_t*>(header.slots));
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
