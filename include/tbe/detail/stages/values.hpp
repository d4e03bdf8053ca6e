// An output or a gradient, and the checks of its shape.
#pragma once

#include "../../core/bag_map.hpp"
#include "../../core/float16.hpp"
#include "../../core/limits.hpp"
#include "../../core/status.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Either flat, or a matrix with a stride.
struct ValueShape {
  Shape shape;
  std::int64_t stride;
  bool flat;
  bool is_null;
  const char* name = "gradient";

  /// Checks that these are the values of `geometry`, and gives it their row stride.
  TBE_DETAIL_OUT_OF_LINE Status fit(Geometry& geometry) const {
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
    if (is_null && wanted.size() != 0) return invalid("the {name} is a null pointer").about(name);
    geometry.bags.row_stride = flat || wanted.rows <= 1 ? wanted.cols : stride;
    return geometry.variable ? Status{}
                             : check_count("elements of row stride", geometry.bags.row_stride, limits::total_dim);
  }
};

template <class T>
struct Values : ValueShape {
  T* data;
};

template <class T>
inline constexpr bool is_matrix_view = false;
template <class T>
inline constexpr bool is_matrix_view<MatrixView<T>> = true;

template <class Device, class Argument>
constexpr void require_device_memory() {
  static_assert(Device::on_host || is_view<std::decay_t<Argument>>,
                "tbe: a host container cannot be an output or a gradient, or the values of rows, on this device; pass "
                "a tbe::Span or a tbe::MatrixView of device memory");
}

template <class Device, class Argument>
auto values_of(Argument& argument) {
  if constexpr (is_matrix_view<std::remove_const_t<Argument>>) {
    using T = Stored<std::remove_pointer_t<decltype(argument.data)>>;
    return Values<T>{{argument.shape(), argument.stride, false, Device::has_data && argument.data == nullptr},
                     reinterpret_cast<T*>(argument.data)};
  } else {
    require_device_memory<Device, Argument>();
    using T = Stored<ElementOf<Argument>>;
    return Values<T>{{{1, size_of(argument)}, size_of(argument), true, Device::has_data && argument.data() == nullptr},
                     reinterpret_cast<T*>(argument.data())};
  }
}

template <class Device, class Output>
auto output_of(Output&& output) {
  static_assert(is_matrix_view<std::decay_t<Output>> || can_be_viewed<Output>,
                "tbe: the output cannot be a temporary container");
  auto values = values_of<Device>(output);
  values.name = "output";
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(values.data)>>, "tbe: the output must not be const");
  return values;
}

template <class SomeValues>
using ValueType = std::remove_const_t<std::remove_pointer_t<decltype(SomeValues::data)>>;

TBE_DETAIL_NAMESPACE_END
