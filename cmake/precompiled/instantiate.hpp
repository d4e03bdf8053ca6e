// How the library tbe::precompiled runs a call.
#pragma once

#include <functional>
#include <tbe/cpu/device.hpp>

TBE_NAMESPACE_BEGIN
namespace detail {

/// The default tuning as another type, so that its device compiles the kernels and does not call the library again.
struct PrecompiledTuning : CpuTuning {};

inline BasicCpu<PrecompiledTuning> device_with(const CpuSettings& settings) {
  // A copy of the function might allocate, but a reference to it does not.
  const ParallelFor parallel_for = settings.parallel_for ? ParallelFor(std::cref(settings.parallel_for)) : nullptr;
  return BasicCpu<PrecompiledTuning>(settings.threads, parallel_for).limited_to(settings.isa);
}

template <class... Arguments>
Status Precompiled<Arguments...>::run(const CpuSettings& settings, const Arguments&... arguments) {
  return device_with(settings).run(arguments...);
}

}  // namespace detail
TBE_NAMESPACE_END

#define TBE_DETAIL_INSTANTIATE_ENTRY(...) template struct Precompiled<__VA_ARGS__>;

/// Compiles the kernels of one list in detail/cpu/precompiled.hpp.
#define TBE_DETAIL_INSTANTIATE(LIST) \
  TBE_NAMESPACE_BEGIN                \
  namespace detail {                 \
  LIST(TBE_DETAIL_INSTANTIATE_ENTRY) \
  }                                  \
  TBE_NAMESPACE_END
