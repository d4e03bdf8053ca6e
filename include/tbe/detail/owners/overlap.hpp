// Runs two independent jobs side by side on a device that has a side stream, and in turn on any other.
#pragma once

#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/status.hpp"
#include "../exceptions.hpp"
#include "scratch_pool.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Device, class = void>
class SideBySide {
 public:
  /// Each job takes the device to run on. The second does not run if the first fails.
  template <class First, class Second>
  static Status run(const Device& device, First first, Second second) {
    TBE_DETAIL_TRY(first(device));
    return second(device);
  }
};

/// A class that derives from such a device is left out, since its side device would lose what it overrides.
template <class Device>
class SideBySide<Device,
                 std::enable_if_t<std::is_same_v<decltype(std::declval<const Device&>().side()), std::optional<Device>>,
                                  std::void_t<typename Device::Overlap>>> {
 public:
  template <class First, class Second>
  Status run(const Device& device, First first, Second second) {
    const std::optional<Device> side = device.side();
    if (!side) return SideBySide<Device, std::false_type>::run(device, first, second);
    return overlaps_.lend([&](Overlap& own) {
      TBE_DETAIL_TRY(own.streams.fork(device));
      const Status status = without_throwing([&] {
        TBE_DETAIL_TRY(first(device));
        return second(*side);
      });
      // Even after a failure, since a graph capture cannot end while a stream is forked.
      const Status joined = own.streams.join(device);
      return status.ok() ? joined : status;
    });
  }

 private:
  struct Overlap {
    typename Device::Overlap streams;
    static std::size_t size() { return 0; }
  };

  ScratchPool<Overlap, Device> overlaps_;
};

}  // namespace detail
TBE_NAMESPACE_END
