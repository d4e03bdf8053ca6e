// The routing kernels.
#pragma once

#include "bucketize.cuh"
#include "expand.cuh"
#include "lengths.cuh"
#include "permute_features.cuh"
