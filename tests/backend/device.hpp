// The device under test. The files of this folder are compiled once for each backend.
#pragma once

#ifdef __CUDACC__
#include "../cuda/device.cuh"
#else
#include "../cpu/device.hpp"
#endif
