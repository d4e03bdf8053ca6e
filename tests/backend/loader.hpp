// Where a loader thread prefetches: on CUDA, a stream of its own.
#pragma once

#include "device.hpp"

#ifdef __CUDACC__
#include "../cuda/streams.cuh"
#endif

namespace test {

template <class On = Device>
class Loader {
 public:
  const On& device() const { return device_; }
  tbe::Status wait() const { return device_.copy(nullptr, nullptr, 0); }

 private:
#ifdef __CUDACC__
  Stream stream_;
  On device_{stream_.handle};
#else
  On device_ = make_device<On>();
#endif
};

}  // namespace test
