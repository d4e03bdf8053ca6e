// The routing kernels.
#pragma once

#include "bucketize.hpp"
#include "expand.hpp"
#include "lengths.hpp"
#include "permute_features.hpp"
