// Device memory that an owner holds.
#pragma once

#include <cstddef>
#include <utility>

#include "../../core/allocator.hpp"
#include "../../core/config.hpp"
#include "../../core/span.hpp"
#include "../../core/status.hpp"
#include "../integers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept : allocator_(other.allocator_), bytes_(std::exchange(other.bytes_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer() {
    if (bytes_.data() != nullptr) allocator_.deallocate(allocator_.context, bytes_.data(), bytes_.size());
  }

  Span<std::byte> bytes() const { return bytes_; }

  /// Growing loses the contents; failing to grow loses nothing.
  Status reserve(std::size_t size, const Allocator& allocator, const char* purpose,
                 Placement placement = Placement::device) {
    if (size <= bytes_.size()) return {};
    // Some headroom, so that batches of slightly different sizes settle at once.
    size = max(size, bytes_.size() + bytes_.size() / 8);
    void* memory = allocator.allocate(allocator.context, size, placement);
    if (memory == nullptr && allocator.failure != nullptr) TBE_DETAIL_TRY(allocator.failure(allocator.context));
    if (memory == nullptr)
      return Status(Code::out_of_memory, "out of memory: cannot allocate {} bytes for {name}", size).about(purpose);
    Buffer grown;
    grown.allocator_ = allocator;
    grown.bytes_ = {static_cast<std::byte*>(memory), size};
    *this = std::move(grown);
    return {};
  }

 private:
  Allocator allocator_;
  Span<std::byte> bytes_;
};

}  // namespace detail
TBE_NAMESPACE_END
