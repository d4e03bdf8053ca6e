// What is compiled. Any other combination is an error that lists these.
#pragma once

#include <cstdint>
#include <tbe/dispatch.hpp>
#include <tbe/policies/pooling.hpp>

#include "optimizer.hpp"

namespace tbe_torch {

template <class... T>
using OneOf = tbe::Instantiations<tbe::Types<T>...>;

using IndexTypes = OneOf<std::int32_t, std::int64_t>;
using ElementTypes = OneOf<float, tbe::Half, tbe::BFloat16>;
using Poolings = OneOf<tbe::Sum, tbe::Mean>;

/// Each adds about eight seconds to the build. A new optimizer also needs its `Settings::read`.
using Trainers =
    tbe::Instantiations<tbe::Types<tbe::Sgd, float>, tbe::Types<tbe::Adagrad, float>,
                        tbe::Types<tbe::RowwiseAdagrad, float>, tbe::Types<tbe::Adam, float>,
                        tbe::Types<tbe::RowwiseAdagrad, tbe::Half>, tbe::Types<tbe::RowwiseAdagrad, tbe::BFloat16>>;

/// The type that a dispatch hands over.
template <class Tag>
using Of = typename Tag::type;

}  // namespace tbe_torch
