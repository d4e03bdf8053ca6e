// Host values copied to the device under test.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "../support/input.hpp"
#include "device.hpp"

namespace test {

template <class T>
std::vector<T> to_host(tbe::Span<const T> on_device) {
  std::vector<T> values(on_device.size());
  tbe::check(Device().copy(values.data(), on_device.data(), values.size() * sizeof(T)));
  return values;
}

/// Of rows that have no padding.
template <class T>
Floats floats_of(const tbe::MatrixView<T>& on_device) {
  Floats widened;
  for (const T value : to_host<T>({on_device.data, on_device.shape().size()}))
    widened.push_back(static_cast<float>(value));
  return widened;
}

/// Exactly as large as its values, so that a memory checker sees any access past them.
template <class T>
class Mirror {
 public:
  explicit Mirror(std::size_t size) : size_(size) {
    if (size_ != 0) data_ = static_cast<T*>(Device::allocator().allocate(nullptr, bytes(), tbe::Placement::device));
  }

  template <class From>
  explicit Mirror(const std::vector<From>& values) : Mirror(values.size()) {
    set(values);
  }

  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror() {
    if (data_ != nullptr) Device::allocator().deallocate(nullptr, data_, bytes());
  }

  tbe::Span<T> span() const { return {data_, size_}; }

  template <class From>
  void set(const std::vector<From>& values) {
    std::vector<T> converted(size_);
    std::transform(values.begin(), values.end(), converted.begin(), [](From value) { return static_cast<T>(value); });
    tbe::check(Device().copy(data_, converted.data(), bytes()));
  }

  Floats floats() const {
    const std::vector<T> values = to_host<T>(span());
    Floats widened(size_);
    std::transform(values.begin(), values.end(), widened.begin(), [](T value) { return static_cast<float>(value); });
    return widened;
  }

 private:
  std::size_t bytes() const { return size_ * sizeof(T); }

  T* data_ = nullptr;
  std::size_t size_;
};

template <class index_t>
class MirroredBatch {
 public:
  explicit MirroredBatch(const Input& input)
      : indices_(input.indices),
        narrow_(input.wide_offsets ? Ints{} : input.offsets),
        wide_(input.wide_offsets ? input.offsets : Ints{}),
        weights_(input.weights),
        wanted_(input.weights_require_grad),
        sizes_(input.sizes),
        block_offsets_(input.block_offsets) {
    batch = {indices_.span(), input.wide_offsets ? tbe::Offsets(wide_.span()) : tbe::Offsets(narrow_.span()),
             weights_.span()};
    batch.weights_require_grad = wanted_.span();
    if (input.ranks != 0) batch.batch_sizes = tbe::BatchSizes{sizes_, input.ranks, block_offsets_};
    batch.bounds = input.bounds;
  }

  tbe::Batch<index_t> batch;

 private:
  Mirror<index_t> indices_;
  Mirror<std::int32_t> narrow_;
  Mirror<std::int64_t> wide_;
  Mirror<float> weights_;
  Mirror<std::int32_t> wanted_;
  std::vector<std::int32_t> sizes_;
  Ints block_offsets_;
};

}  // namespace test
