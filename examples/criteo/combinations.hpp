// The combinations of optimizer and precision that each device is compiled for. Each costs compile time.
#pragma once

#include <tbe/tbe.hpp>

namespace example {

using CpuCombinations =
    tbe::Instantiations<tbe::Types<tbe::RowwiseAdagrad, float>, tbe::Types<tbe::RowwiseAdagrad, tbe::Half>,
                        tbe::Types<tbe::RowwiseAdagrad, tbe::BFloat16>, tbe::Types<tbe::Adam, float>,
                        tbe::Types<tbe::Sgd, float>>;

using CudaCombinations = tbe::Instantiations<tbe::Types<tbe::RowwiseAdagrad, float>>;

}  // namespace example
