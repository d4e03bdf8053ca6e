// What an owner must know of a device that runs behind the host: when its work is done, and what a graph has captured.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "../../core/allocator.hpp"
#include "../../core/config.hpp"
#include "../../core/status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Waits until a device has finished with all memory, and returns whether it could.
using Drain = std::function<bool()>;

/// For a device with one queue, or none. One with streams has a member type `Queues` of this form.
struct OneQueue {
  /// Orders the uses of some memory, whichever queues they are on.
  struct Fence {
    template <class Device>
    static Status wait(const Device& /*device*/) {
      return {};
    }
    template <class Device>
    static Status record(const Device& /*device*/) {
      return {};
    }
  };

  template <class Device>
  static bool capturing(const Device& /*device*/) {
    return false;
  }

  /// It is empty if the calls have finished when they return.
  template <class Device>
  static Drain drain([[maybe_unused]] const Device& device, const Allocator& /*allocator*/) {
    if constexpr (Device::on_host) {
      return {};
    } else {
      // A copy waits. A device that fails to has nothing left to run.
      return [device] {
        char none[2] = {};
        static_cast<void>(device.copy(none, none + 1, 0));
        return true;
      };
    }
  }
};

template <class Device, class = void>
struct QueuesOf : OneQueue {};
template <class Device>
struct QueuesOf<Device, std::void_t<typename Device::Queues>> : Device::Queues {};

/// Rises at the start and at the end of each call that a graph captures, so memory that was allocated at today's count
/// is in no graph. There is one for the program, since a buffer may be given to any owner.
__attribute__((visibility("default"))) inline std::atomic<std::uint64_t> capture_count{0};

/// Lives as long as a call of an owner.
class CaptureNote {
 public:
  template <class Device>
  explicit CaptureNote(const Device& device) : captured_(QueuesOf<Device>::capturing(device)) {
    if (captured_) ++capture_count;
  }
  CaptureNote(const CaptureNote&) = delete;
  CaptureNote& operator=(const CaptureNote&) = delete;
  ~CaptureNote() {
    if (captured_) ++capture_count;
  }

 private:
  bool captured_;
};

}  // namespace detail
TBE_NAMESPACE_END
