// The current GPU.
#pragma once

#include <tbe/cuda.cuh>

#include "../support/input.hpp"

namespace test {

using Device = tbe::Cuda;

template <class SomeCuda = Device>
SomeCuda make_device(const Spec& /*spec*/ = {}) {
  return {};
}

}  // namespace test
