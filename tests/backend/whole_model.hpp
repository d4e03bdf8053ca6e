// The owner with an optimizer for each table and a pooling for each feature. Other tests compile its kernels too.
#pragma once

#include "per_table.hpp"
#include "poolings.hpp"

namespace test {

template <class On = Device>
using WholeModel = tbe::EmbeddingBags<std::int32_t, float, per_table::Optimizers, Mixed, On>;

}  // namespace test
