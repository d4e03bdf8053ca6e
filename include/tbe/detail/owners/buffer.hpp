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
  TBE_DETAIL_OUT_OF_LINE ~Buffer() {
    if (bytes_.data() != nullptr) allocator_.deallocate(allocator_.context, bytes_.data(), bytes_.size());
  }

  Span<std::byte> bytes() const { return bytes_; }

  /// Growing loses the contents; failing to grow loses nothing.
  Status reserve(std::size_t size, const Allocator& allocator, const char* purpose,
                 Placement placement = Placement::device) {
    return size <= bytes_.size() ? Status{} : grow(size, allocator, purpose, placement);
  }

 private:
  TBE_DETAIL_COLD Status grow(std::size_t size, const Allocator& allocator, const char* purpose, Placement placement) {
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

  Allocator allocator_;
  Span<std::byte> bytes_;
};

}  // namespace detail
TBE_NAMESPACE_END
