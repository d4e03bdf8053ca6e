// Devices with streams, of which a machine may have several.
#pragma once

#include "../../core/config.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device, class = void>
inline constexpr bool has_queues = false;
template <class Device>
inline constexpr bool has_queues<Device, std::void_t<typename Device::Queues>> = true;

/// Names the capture of one graph.
using Capture = std::uint64_t;
inline constexpr Capture no_capture = 0;

/// The GPU that some memory is on. The default stands for any other device.
struct Home {
  int number = -1;
  /// Makes a GPU the calling thread's current one, and returns the one that was.
  int (*enter)(int number) = nullptr;
};

/// Makes a GPU current while it lives.
class AtHome {
 public:
  explicit AtHome(const Home& home) : home_(home), before_(home.enter == nullptr ? -1 : home.enter(home.number)) {}
  AtHome(const AtHome&) = delete;
  AtHome& operator=(const AtHome&) = delete;
  ~AtHome() {
    if (before_ != home_.number) home_.enter(before_);
  }

 private:
  Home home_;
  int before_;
};

TBE_DETAIL_NAMESPACE_END
