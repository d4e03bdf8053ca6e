// Whether the arguments of an operation that cannot work in place share any memory.
#pragma once

#include "values.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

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

/// The shapes have been checked.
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
