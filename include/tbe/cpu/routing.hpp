// The routing kernels.
#pragma once

#include "routing/bucketize.hpp"
#include "routing/expand.hpp"
#include "routing/lengths.hpp"
#include "routing/permute_features.hpp"
