// The calls whose CPU kernels the CMake target tbe::precompiled holds. Each source in cmake/precompiled has one list.
//
// Nothing here depends on OpenMP or on -m flags, so one build of that library serves files with any of them.
#pragma once

#include "../../core/status.hpp"
#include "../../cpu/tuning.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// What a device was told, for the library to make its own copy of that device.
struct CpuSettings {
  int threads;
  const ParallelFor& parallel_for;
  Isa isa;
};

template <class... Arguments>
struct Precompiled {
  static Status run(const CpuSettings& settings, const Arguments&... arguments);
};

template <class Tuning, class... Arguments>
inline constexpr bool is_precompiled = false;

}  // namespace detail
TBE_NAMESPACE_END

#ifdef TBE_DETAIL_PRECOMPILED

#include "../../policies/adagrad.hpp"
#include "../../policies/adam.hpp"
#include "../../policies/rowwise_adagrad.hpp"
#include "../../policies/sgd.hpp"
#include "../index/jobs.hpp"
#include "../kernels/initial_values.hpp"
#include "../kernels/sparse_calls.hpp"

// Each entry is the arguments of one form of a device's `run`. docs/vendoring.md lists them for users.

#define TBE_DETAIL_PRECOMPILED_LOOKUPS(ENTRY)                       \
  ENTRY(Layout, calls::Forward<std::int64_t, float, float, Sum>)    \
  ENTRY(Layout, calls::Forward<std::int64_t, Half, float, Sum>)     \
  ENTRY(Layout, calls::Forward<std::int64_t, BFloat16, float, Sum>) \
  ENTRY(Layout, calls::Plan<std::int64_t, Sum>)                     \
  ENTRY(Layout, InitializeCall<float>)                              \
  ENTRY(Layout, InitializeCall<Half>)                               \
  ENTRY(Layout, InitializeCall<BFloat16>)

#define TBE_DETAIL_PRECOMPILED_UPDATES(ENTRY)                  \
  ENTRY(Layout, calls::Backward<float, float, Sgd>)            \
  ENTRY(Layout, calls::Backward<float, float, Adam>)           \
  ENTRY(Layout, calls::Backward<float, float, RowwiseAdagrad>) \
  ENTRY(Layout, calls::Backward<Half, float, RowwiseAdagrad>)  \
  ENTRY(Layout, calls::Backward<BFloat16, float, RowwiseAdagrad>)

#define TBE_DETAIL_PRECOMPILED_VARIANTS(ENTRY)                       \
  ENTRY(Layout, calls::Forward<std::int32_t, float, float, Sum>)     \
  ENTRY(Layout, calls::Forward<std::int32_t, Half, float, Sum>)      \
  ENTRY(Layout, calls::Forward<std::int32_t, BFloat16, float, Sum>)  \
  ENTRY(Layout, calls::Forward<std::int32_t, float, float, Mean>)    \
  ENTRY(Layout, calls::Forward<std::int64_t, float, float, Mean>)    \
  ENTRY(Layout, calls::Plan<std::int32_t, Sum>)                      \
  ENTRY(Layout, calls::Plan<std::int32_t, Mean>)                     \
  ENTRY(Layout, calls::Plan<std::int64_t, Mean>)                     \
  ENTRY(Layout, calls::Backward<float, float, Adagrad>)              \
  ENTRY(Layout, WeightGradientCall<std::int32_t, float, float, Sum>) \
  ENTRY(Layout, WeightGradientCall<std::int64_t, float, float, Sum>)

#define TBE_DETAIL_PRECOMPILED_SERVING(ENTRY)                        \
  ENTRY(Layout, calls::Forward<std::int32_t, Quantized, float, Sum>) \
  ENTRY(Layout, calls::Forward<std::int64_t, Quantized, float, Sum>) \
  ENTRY(QuantizeCall<float>)                                         \
  ENTRY(DequantizeCall)

// These go with the Model, which has the kernels of keys too.
#define TBE_DETAIL_PRECOMPILED_MODEL(ENTRY) \
  ENTRY(Layout, NewRowsCall<float>)         \
  ENTRY(Layout, NewRowsCall<Half>)          \
  ENTRY(Layout, NewRowsCall<BFloat16>)      \
  ENTRY(Layout, StoreCall<float>)           \
  ENTRY(Layout, KeepCall<float>)            \
  ENTRY(Layout, CopyKeptCall)               \
  ENTRY(Layout, WriteKeptCall)              \
  ENTRY(Layout, MergePlanCall)              \
  ENTRY(Layout, NormCall)                   \
  ENTRY(FindKeysCall)                       \
  ENTRY(AdmitKeysCall<ScoreByEviction>)     \
  ENTRY(MarkCall)                           \
  ENTRY(PrepareCall)                        \
  ENTRY(CommitCall)                         \
  ENTRY(GatherCall)

TBE_NAMESPACE_BEGIN
namespace detail {

#define TBE_DETAIL_LIST(...) \
  template <>                \
  inline constexpr bool is_precompiled<CpuTuning, __VA_ARGS__> = true;
TBE_DETAIL_PRECOMPILED_LOOKUPS(TBE_DETAIL_LIST)
TBE_DETAIL_PRECOMPILED_UPDATES(TBE_DETAIL_LIST)
TBE_DETAIL_PRECOMPILED_VARIANTS(TBE_DETAIL_LIST)
TBE_DETAIL_PRECOMPILED_SERVING(TBE_DETAIL_LIST)
TBE_DETAIL_PRECOMPILED_MODEL(TBE_DETAIL_LIST)
#undef TBE_DETAIL_LIST

}  // namespace detail
TBE_NAMESPACE_END

#endif
