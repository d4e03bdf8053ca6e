// The current GPU.
#pragma once

#include <tbe/cuda.cuh>

#include "../support/input.hpp"

namespace test {

using Device = tbe::Cuda;
template <template <class> class Tuning>
using TunedDevice = tbe::BasicCuda<Tuning<tbe::CudaTuning>>;

using ForeignHalf = __half;
using ForeignBFloat16 = __nv_bfloat16;

template <class SomeCuda = Device>
SomeCuda make_device(const Spec& /*spec*/ = {}) {
  return {};
}

}  // namespace test
