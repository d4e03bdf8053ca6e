// A whole Model, and the device that an owner's Model runs on. With tbe::precompiled, that of the default Cpu is
// compiled in the library, on a stand-in that depends on no flag of the file that uses it.
#pragma once

#include "../../cpu/device.hpp"
#include "batches.hpp"
#include "changes.hpp"
#include "gradients.hpp"
#include "keys.hpp"
#include "rows.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device>
struct ModelDevice {
  using type = Device;
};

#ifdef TBE_DETAIL_PRECOMPILED
class LibraryCpu {
 public:
  static constexpr bool on_host = true;
  static constexpr bool has_data = true;
  using FaultPoller = NoFaultPoller;

  LibraryCpu(const Cpu& device) : settings_(Access::settings(device)), origin_(&device) {}

  // Each is defined in the library.
  static Allocator allocator();
  Status upload(void* to, const void* from, std::size_t bytes) const;
  Status copy(void* to, const void* from, std::size_t bytes) const;
  Status fill(Span<float> values, float value) const;
  std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) const;
  std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) const;

  template <class... Arguments>
  Status run(const Arguments&... arguments) const {
    return Precompiled<Arguments...>::run(settings_, arguments...);
  }

  friend const void* origin_of(const LibraryCpu& device) { return device.origin_; }

 private:
  CpuSettings settings_;
  const void* origin_;
};

template <>
struct ModelDevice<Cpu> {
  using type = LibraryCpu;
};

extern template class Lease<LibraryCpu>;
extern template class Model<LibraryCpu>;
#endif

TBE_DETAIL_NAMESPACE_END
