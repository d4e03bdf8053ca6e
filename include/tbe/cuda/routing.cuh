// The routing kernels.
#pragma once

#include "routing/bucketize.cuh"
#include "routing/expand.cuh"
#include "routing/lengths.cuh"
#include "routing/permute_features.cuh"
