// The combinations of optimizer and precision that each device is compiled for. Each costs compile time.
#pragma once

#include <tbe/tbe.hpp>

#include "criteo/optimizers.hpp"

template <>
inline constexpr const char* tbe::tag_of<example::FtrlAndAdagrad> = "ftrl_and_adagrad";

namespace example {

using CpuCombinations =
    tbe::Instantiations<tbe::Types<tbe::RowwiseAdagrad, float>, tbe::Types<tbe::RowwiseAdagrad, tbe::Half>,
                        tbe::Types<tbe::RowwiseAdagrad, tbe::BFloat16>, tbe::Types<tbe::Adam, float>,
                        tbe::Types<tbe::Sgd, float>, tbe::Types<FtrlAndAdagrad, float>>;

using CudaCombinations = tbe::Instantiations<tbe::Types<tbe::RowwiseAdagrad, float>>;

}  // namespace example
