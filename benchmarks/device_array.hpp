// Arrays and batches in a device's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <new>
#include <tbe/tbe.hpp>
#include <vector>

#include "workloads.hpp"

namespace bench {

/// An array from the device's own allocator.
template <class T, class Device>
class DeviceArray {
 public:
  template <class ValueAt>
  DeviceArray(std::size_t size, ValueAt value_at)
      : span(static_cast<T*>(Device::allocator().allocate(nullptr, size * sizeof(T), tbe::Placement::device)), size) {
    if (span.data() == nullptr && size != 0) throw std::bad_alloc();
    std::vector<T> values(size);
    for (std::size_t i = 0; i < size; ++i) values[i] = static_cast<T>(value_at(i));
    tbe::check(Device().copy(span.data(), values.data(), size * sizeof(T)));
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { Device::allocator().deallocate(nullptr, span.data(), span.size() * sizeof(T)); }

  const tbe::Span<T> span;
};

/// A workload's batches.
template <class index_t, class Device>
class DeviceBatches {
 public:
  DeviceBatches(const Workload& workload, const std::vector<HostBatch>& batches) {
    for (const Feature& feature : workload.features) sizes_.push_back(feature.batch_size);
    const auto upload = [&](const std::vector<std::int64_t>& values) {
      return integers_.emplace_back(values.size(), [&](std::size_t i) { return values[i]; }).span;
    };
    for (const HostBatch& host : batches) {
      const tbe::Span<index_t> indices = upload(host.indices);
      tbe::Batch<index_t>& batch = views_.emplace_back(indices, upload(host.offsets));
      if (workload.variable()) batch.batch_sizes = tbe::BatchSizes{sizes_, 1};
    }
  }

  const tbe::Batch<index_t>& operator[](int batch) const {
    return views_[static_cast<std::size_t>(batch % batch_count)];
  }

  tbe::Span<index_t> indices(int batch) const {
    return integers_[2 * static_cast<std::size_t>(batch % batch_count)].span;
  }

 private:
  std::deque<DeviceArray<index_t, Device>> integers_;
  std::vector<std::int32_t> sizes_;
  std::vector<tbe::Batch<index_t>> views_;
};

}  // namespace bench
