// An Allocator together with the device that uses its memory.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "../../core/allocator.hpp"
#include "../../core/config.hpp"
#include "../../core/span.hpp"
#include "../../core/status.hpp"
#include "queues.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Copies share one allocator, which they call one at a time. A buffer keeps a copy, and so may outlive its owner.
class MemorySource {
 public:
  MemorySource() = default;
  template <class Device>
  TBE_DETAIL_COLD MemorySource(const Allocator& allocator, const Device& device)
      : shared_(std::make_shared<Shared>(allocator, QueuesOf<Device>::drain(device, allocator))) {}
  template <class Device>
  explicit MemorySource(const Device& device) : MemorySource(device.allocator(), device) {}

  const Allocator& allocator() const { return shared_->allocator; }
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
    if (runs_behind() && !shared_->drain()) return;
    const std::lock_guard<std::recursive_mutex> lock(shared_->turn);
    allocator().deallocate(allocator().context, bytes.data(), bytes.size());
  }

 private:
  struct Shared {
    Shared(const Allocator& given, Drain waits) : allocator(given), drain(std::move(waits)) {}
    Allocator allocator;
    Drain drain;
    std::recursive_mutex turn;  // An allocator that runs short may destroy a buffer.
  };

  std::shared_ptr<Shared> shared_;
};

}  // namespace detail
TBE_NAMESPACE_END
