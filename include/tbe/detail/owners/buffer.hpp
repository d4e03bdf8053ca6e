// Device memory that an owner holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/span.hpp"
#include "../../core/status.hpp"
#include "../arena.hpp"
#include "../integers.hpp"
#include "memory_source.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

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

  /// Growing loses the contents; failing to grow loses nothing. Memory that a graph may have captured is kept until the
  /// buffer is destroyed.
  Status reserve(std::size_t size, const MemorySource& source, const char* purpose,
                 Placement placement = Placement::device) {
    return size <= bytes_.size() ? Status{} : grow(size, source, purpose, placement);
  }

 private:
  TBE_DETAIL_OUT_OF_LINE void swap(Buffer& other) noexcept {
    std::swap(source_, other.source_);
    std::swap(bytes_, other.bytes_);
    std::swap(captures_before_, other.captures_before_);
    outgrown_.swap(other.outgrown_);
  }

  TBE_DETAIL_COLD Status grow(std::size_t size, const MemorySource& source, const char* purpose, Placement placement) {
    Buffer grown;
    grown.source_ = source;
    grown.captures_before_ = capture_count;
    // Some headroom, so that batches of slightly different sizes settle at once.
    TBE_DETAIL_TRY(source.allocate(max(size, bytes_.size() + bytes_.size() / 8), purpose, placement, grown.bytes_));
    const bool captured = source_.runs_behind() && captures_before_ != grown.captures_before_;
    grown.outgrown_ = captured ? std::make_unique<Buffer>(std::move(*this)) : std::move(outgrown_);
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

/// Zeroes an array of whole words, which is what a device can fill.
template <class T, class Device>
Status clear_words(Span<T> array, const Device& device) {
  return device.fill({reinterpret_cast<float*>(array.data()), array.size() * sizeof(T) / sizeof(float)}, 0);
}

/// A buffer whose contents another thread may go on reading after they have been given up.
class SharedBuffer {
 public:
  Span<std::byte> bytes() const { return buffer_ == nullptr ? Span<std::byte>() : buffer_->bytes(); }
  std::size_t size() const { return buffer_ == nullptr ? 0 : buffer_->size(); }
  /// Keeps the contents as they are, for as long as it lasts.
  std::shared_ptr<const void> share() const { return buffer_; }

  /// Gives the contents up.
  TBE_DETAIL_OUT_OF_LINE Status reserve(std::size_t size, const MemorySource& source, const char* purpose) {
    if (buffer_.use_count() != 1) buffer_ = std::make_shared<Buffer>();
    return buffer_->reserve(size, source, purpose);
  }

 private:
  std::shared_ptr<Buffer> buffer_;
};

}  // namespace detail
TBE_NAMESPACE_END
