// Device memory that a model holds, and what it must know of the device's queues to give that back.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "../../core/table_memory.hpp"
#include "../base/arena.hpp"
#include "../base/queues.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Waits until a device has finished with all memory, and returns whether it could.
using Drain = std::function<bool()>;

/// For a device with one queue, or none. One with streams has a member type `Queues` of this form.
struct OneQueue {
  /// Orders the uses of some memory, whichever queues they are on. It works within a capture but cannot cross its edge,
  /// so a graph as a whole is ordered only by where it is launched.
  struct Fence {
    template <class Device>
    static Status wait(const Device& /*device*/, Capture /*capture*/) {
      return {};
    }
    template <class Device>
    static Status record(const Device& /*device*/, Capture /*capture*/) {
      return {};
    }
  };

  template <class Device>
  static Capture capture_on(const Device& /*device*/) {
    return no_capture;
  }

  static Home home() { return {}; }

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

/// Copies share one allocator, which they call one at a time. A buffer keeps a copy, and so may outlive its owner.
class MemorySource {
 public:
  MemorySource() = default;
  template <class Device>
  TBE_DETAIL_COLD MemorySource(const Allocator& allocator, const Device& device)
      : shared_(std::make_shared<Shared>(allocator, QueuesOf<Device>::drain(device, allocator),
                                         QueuesOf<Device>::home())) {}
  template <class Device>
  explicit MemorySource(const Device& device) : MemorySource(device.allocator(), device) {}

  const Allocator& allocator() const { return shared_->allocator; }
  /// That of the thread which made it.
  const Home& home() const { return shared_->home; }
  bool runs_behind() const { return shared_ != nullptr && shared_->drain != nullptr; }

  Status allocate(std::size_t size, const char* purpose, Placement placement, Span<std::byte>& bytes) const {
    const std::lock_guard<std::recursive_mutex> lock(shared_->turn);
    const Allocator& from = allocator();
    void* memory = from.allocate(from.context, size, placement);
    if (memory == nullptr && from.failure != nullptr) TBE_DETAIL_TRY(from.failure(from.context));
    if (memory == nullptr)
      return Status(Code::out_of_memory, "out of memory: cannot allocate {} bytes for {name}", size).about(purpose);
    bytes = {static_cast<std::byte*>(memory), size};
    return {};
  }

  /// Waits for the device first, since a pool would hand the memory out again at once. If it cannot wait, the memory is
  /// better lost.
  TBE_DETAIL_COLD void deallocate(Span<std::byte> bytes) const {
    const AtHome at_home(home());
    if (runs_behind() && !shared_->drain()) return;
    const std::lock_guard<std::recursive_mutex> lock(shared_->turn);
    allocator().deallocate(allocator().context, bytes.data(), bytes.size());
  }

 private:
  struct Shared {
    Shared(const Allocator& given, Drain waits, Home own) : allocator(given), drain(std::move(waits)), home(own) {}
    Allocator allocator;
    Drain drain;
    Home home;
    std::recursive_mutex turn;  // An allocator that runs short may destroy a buffer.
  };

  std::shared_ptr<Shared> shared_;
};

class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }
  TBE_DETAIL_OUT_OF_LINE ~Buffer() {
    if (bytes_.data() != nullptr) source_.deallocate(bytes_);
  }

  Span<std::byte> bytes() const { return bytes_; }
  /// All that it holds, with what it keeps for graphs.
  std::size_t size() const {
    std::size_t total = 0;
    for (const Buffer* part = this; part != nullptr; part = part->outgrown_.get()) total += part->bytes_.size();
    return total;
  }

  /// Whether its memory is of no use to a device that allocates from `source`.
  bool is_foreign(const MemorySource& source) const {
    return !bytes_.empty() && source_.home().number != source.home().number;
  }

  /// Growing loses the contents; failing to grow loses nothing. Memory that a graph may have captured is kept until the
  /// buffer is destroyed.
  TBE_DETAIL_OUT_OF_LINE Status reserve(std::size_t size, const MemorySource& source, const char* purpose,
                                        Placement placement = Placement::device) {
    return size <= bytes_.size() && !is_foreign(source) ? Status{} : grow(size, source, purpose, placement);
  }

  /// Grows, and keeps the old memory as it is until the buffer is destroyed.
  Status outgrow(std::size_t size, const MemorySource& source, const char* purpose) {
    return grow(size, source, purpose, Placement::device, true);
  }

 private:
  TBE_DETAIL_OUT_OF_LINE void swap(Buffer& other) noexcept {
    std::swap(source_, other.source_);
    std::swap(bytes_, other.bytes_);
    std::swap(captures_before_, other.captures_before_);
    outgrown_.swap(other.outgrown_);
  }

  TBE_DETAIL_COLD Status grow(std::size_t size, const MemorySource& source, const char* purpose, Placement placement,
                              bool keeps = false) {
    Buffer grown;
    grown.source_ = source;
    grown.captures_before_ = capture_count;
    // Some headroom, so that batches of slightly different sizes settle at once.
    TBE_DETAIL_TRY(source.allocate(max(size, bytes_.size() + bytes_.size() / 8), purpose, placement, grown.bytes_));
    const bool captured = source_.runs_behind() && captures_before_ != grown.captures_before_;
    grown.outgrown_ = captured || keeps ? std::make_unique<Buffer>(std::move(*this)) : std::move(outgrown_);
    swap(grown);
    return {};
  }

  MemorySource source_;
  Span<std::byte> bytes_;
  std::uint64_t captures_before_ = 0;
  std::unique_ptr<Buffer> outgrown_;
};

struct BufferRequest {
  const MemorySource& source;
  const char* purpose;
  Placement placement = Placement::device;
};

/// Calls `take(arena)` once to size the buffer, in whole words, and again to place the arrays in it.
template <class Take>
Status lay_out(Buffer& buffer, const BufferRequest& request, const Take& take) {
  Arena arena;
  take(arena);
  TBE_DETAIL_TRY(
      buffer.reserve(round_up(arena.bytes(), sizeof(float)), request.source, request.purpose, request.placement));
  arena = Arena(buffer.bytes());
  take(arena);
  return {};
}

/// Sizes the buffer for `Arrays(arena, arguments...)`, and returns them in `arrays`.
template <class Arrays, class... Arguments>
Status lay_out(Arrays& arrays, Buffer& buffer, const BufferRequest& request, const Arguments&... arguments) {
  return lay_out(buffer, request, [&](Arena& arena) { arrays = Arrays(arena, arguments...); });
}

/// Zeroes an array of whole words, which is what a device can fill.
template <class T, class Device>
Status clear_words(Span<T> array, const Device& device) {
  return device.fill({reinterpret_cast<float*>(array.data()), array.size() * sizeof(T) / sizeof(float)}, 0);
}

TBE_DETAIL_NAMESPACE_END
