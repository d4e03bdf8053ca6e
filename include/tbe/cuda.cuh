// Table-batched embeddings with the `Cuda` device. It needs nvcc.
#pragma once

#include "cuda/device.cuh"
#include "tbe.hpp"
