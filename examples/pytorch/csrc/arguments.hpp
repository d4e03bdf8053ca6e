// An operator's arguments by name, checked and viewed in place.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <string>
#include <utility>
#include <vector>

#include "kernels.hpp"

namespace tbe_torch {

/// tbe's tag for a type that it takes, and otherwise PyTorch's name for the error.
inline std::string_view tag_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return "fp32";
    case at::kHalf:
      return "fp16";
    case at::kBFloat16:
      return "bf16";
    case at::kInt:
      return "int32";
    case at::kLong:
      return "int64";
    default:
      return c10::toString(type);
  }
}

/// Of a matrix whose rows are contiguous, or of any contiguous tensor as one row.
inline Array view_of(const at::Tensor& tensor) {
  const std::string_view type = tag_of(tensor.scalar_type());
  if (tensor.dim() != 2) return {tensor.data_ptr(), type, {1, tensor.numel()}, tensor.numel()};
  const tbe::Shape shape{tensor.size(0), tensor.size(1)};
  return {tensor.data_ptr(), type, shape, tensor.is_contiguous() ? shape.cols : tensor.stride(0)};
}

inline bool has_contiguous_rows(const at::Tensor& tensor) {
  return tensor.is_contiguous() ||
         (tensor.dim() == 2 && (tensor.stride(1) == 1 || tensor.size(1) == 1) && tensor.stride(0) >= tensor.size(1));
}

class Arguments {
 public:
  /// Takes them off the stack.
  Arguments(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : schema_(op.schema()), values_(torch::jit::pop(stack, schema_.arguments().size())) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (!values_[i].isTensorList()) {
        note_device(values_[i], i);
        continue;
      }
      for (const c10::IValue& element : values_[i].toListRef()) note_device(element, i);
    }
  }

  c10::Device device() const { return device_.value_or(c10::kCPU); }

  const c10::IValue& operator[](const char* name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    TORCH_INTERNAL_ASSERT(index.has_value(), name);
    return tbe::Span(values_)[index.value_or(0)];
  }

  /// Holds a tensor until the operator returns.
  at::Tensor keep(at::Tensor tensor) { return kept_.emplace_back(std::move(tensor)); }

  /// An input of one dimension, copied only if it is strided.
  Array flat(const char* name) {
    const at::Tensor& tensor = (*this)[name].toTensor();
    TORCH_CHECK(tensor.dim() == 1, name, " must have one dimension, but has shape ", tensor.sizes());
    return view_of(keep(tensor.contiguous()));
  }

  /// An input of one or two dimensions, copied only if its rows are strided or overlap.
  Array matrix(const at::Tensor& tensor, const char* name) {
    TORCH_CHECK(tensor.dim() == 1 || tensor.dim() == 2, name, " must be a matrix, but has shape ", tensor.sizes());
    return view_of(has_contiguous_rows(tensor) ? tensor : keep(tensor.contiguous()));
  }

  template <class T>
  T* scalar(const char* name, at::ScalarType type) const {
    const at::Tensor& tensor = (*this)[name].toTensor();
    TORCH_CHECK(tensor.numel() == 1, name, " must have one element, but has shape ", tensor.sizes());
    return typed(view_of(tensor), type, name).template span<T>().data();
  }

  std::vector<int> ints(const char* name) const {
    std::vector<int> list;
    for (const c10::IValue& element : (*this)[name].toListRef()) list.push_back(narrow(element, name));
    return list;
  }

  static int narrow(const c10::IValue& value, const char* name) {
    TORCH_CHECK(value.toInt() == static_cast<int>(value.toInt()), name, " has ", value.toInt(), ", past 32 bits");
    return static_cast<int>(value.toInt());
  }

  static Array typed(const Array& array, at::ScalarType type, const char* name) {
    TORCH_CHECK(array.type == tag_of(type), name, " must be ", tag_of(type), ", not ", array.type);
    return array;
  }

 private:
  void note_device(const c10::IValue& value, std::size_t argument) {
    if (!value.isTensor()) return;
    const c10::Device own = value.toTensor().device();
    if (!device_) device_ = own;
    TORCH_CHECK(own == device(), schema_.arguments()[argument].name(), " is on ", own, ", but other arguments are on ",
                device());
  }

  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> values_;
  std::vector<at::Tensor> kept_;
  std::optional<c10::Device> device_;
};

}  // namespace tbe_torch
