// An output or a gradient, and the checks of its shape and of its overlap with the inputs.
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
    if (shape.rows < 0 || shape.cols < 0 || (stride < shape.cols && shape.rows > 1))
      return invalid("the {name} is {} by {} with row stride {}", shape.rows, shape.cols, stride).about(name);
    if (geometry.variable && stride != shape.cols && shape.rows > 1)
      return invalid("the {name} of a variable batch must be contiguous").about(name);
    if (flat || geometry.variable) {
      if (geometry.shared ? shape.size() < wanted.size() : shape.size() != wanted.size())
        return invalid("the {name} has {} elements, but the batch needs {}", shape.size(), wanted.size()).about(name);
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

/// The addresses of a view. Unlike an Extent it leaves out the gaps between rows, in which another view may lie.
class Footprint {
 public:
  template <class T>
  Footprint(const MatrixView<T>& matrix)
      : first_(reinterpret_cast<std::uintptr_t>(matrix.data)),
        rows_(matrix.data == nullptr || matrix.cols <= 0 ? 0 : static_cast<std::uintptr_t>(matrix.rows)),
        width_(static_cast<std::uintptr_t>(matrix.cols) * sizeof(T)),
        stride_(rows_ > 1 ? static_cast<std::uintptr_t>(matrix.stride) * sizeof(T) : width_) {}

  template <class View, class T = std::remove_pointer_t<decltype(std::declval<const View&>().data())>>
  Footprint(const View& flat) : Footprint(MatrixView<T>(flat.data(), 1, size_of(flat))) {}

  bool meets(const Footprint& other) const {
    if (rows_ == 0 || other.rows_ == 0 || end() <= other.first_ || other.end() <= first_) return false;
    for (std::uintptr_t start = first_; start < end(); start += stride_) {
      const std::uintptr_t first_end = other.first_ + other.width_;
      const std::uintptr_t next = start < first_end ? 0 : (start - first_end) / other.stride_ + 1;
      if (next < other.rows_ && other.first_ + next * other.stride_ < start + width_) return true;
      if (next != 0 && stride_ == other.stride_) break;  // All later rows lie alike.
    }
    return false;
  }

 private:
  std::uintptr_t end() const { return first_ + (rows_ - 1) * stride_ + width_; }

  std::uintptr_t first_;
  std::uintptr_t rows_;
  std::uintptr_t width_;
  std::uintptr_t stride_;
};

/// For an operation that cannot work in place. The shapes have been checked.
template <class Device, class Outputs = std::initializer_list<Footprint>,
          class Inputs = std::initializer_list<Footprint>>
Status check_outputs_apart(const Outputs& outputs, const Inputs& inputs) {
  for (auto output = outputs.begin(); Device::has_data && output != outputs.end(); ++output) {
    const Footprint own = *output;
    for (const auto& input : inputs)
      if (own.meets(input)) return invalid("the operation cannot work in place, but an output overlaps an input");
    for (auto earlier = outputs.begin(); earlier != output; ++earlier)
      if (own.meets(*earlier)) return invalid("two outputs overlap");
  }
  return {};
}

TBE_DETAIL_NAMESPACE_END
