// Lays arrays out in a caller's buffer. The same code sizes the buffer, so the two cannot disagree.
#pragma once

#include <new>

#include "../../core/span.hpp"
#include "../../core/status.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

constexpr Status check_bytes(const char* name, std::size_t given, std::size_t needed) {
  return given >= needed ? Status{} : invalid("the {name} has {} bytes, but needs {}", given, needed).about(name);
}

class Arena {
 public:
  static constexpr std::size_t alignment = 256;

  /// With no buffer it only measures.
  Arena() = default;
  /// The arrays start at the buffer's first multiple of `start`, which divides `alignment`.
  explicit Arena(Span<std::byte> buffer, std::size_t start = alignment) {
    if (buffer.data() == nullptr) return;
    room_ = buffer.size();
    first_ = buffer.data() + min(room_, -reinterpret_cast<std::uintptr_t>(buffer.data()) % start);
  }

  /// Null if the array does not fit.
  template <class T>
  T* take(std::int64_t count) {
    const std::size_t start = round_up(used_, alignment);
    used_ = start + static_cast<std::size_t>(count) * sizeof(T);
    return bytes() > room_ ? nullptr : reinterpret_cast<T*>(first_ + start);
  }

  Span<std::byte> take_bytes(std::size_t count) { return {take<std::byte>(static_cast<std::int64_t>(count)), count}; }

  /// Enough for the arrays taken so far, in a buffer of any alignment.
  std::size_t bytes() const { return used_ + alignment - 1; }

  /// How many of `wanted` groups of `count` elements the next array has room for. All of them when only measuring.
  template <class T>
  std::int64_t fitting(std::int64_t count, std::int64_t wanted) const {
    if (first_ == nullptr) return wanted;
    const std::size_t left = room_ - min(room_, round_up(used_, alignment) + alignment - 1);
    return min(wanted, static_cast<std::int64_t>(left / sizeof(T)) / count);
  }

  Status check(const char* name) const { return check_bytes(name, room_, bytes()); }

 private:
  std::byte* first_ = nullptr;  // The buffer's first aligned byte.
  std::size_t room_ = 0;        // All of its bytes; 0 when only measuring.
  std::size_t used_ = 0;
};

/// What a device with no data takes for the address of any memory. Nothing reads or writes it.
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline std::byte* nowhere() { return reinterpret_cast<std::byte*>(Arena::alignment); }

template <class Device>
Arena arena_on(Span<std::byte> buffer) {
  return Arena(Device::has_data ? buffer : Span(nowhere(), buffer.size()));
}

/// Sets `destination[i] = next(i)` on a device, calling `next` in rising order. It allocates no copy on the host.
template <class T, class Next, class Device>
Status upload_each(T* destination, std::int64_t count, Next next, const Device& device) {
  constexpr std::int64_t chunk_size = 3840 / sizeof(T);  // What one CUDA launch can carry as its argument.
  alignas(T) std::byte chunk[chunk_size * sizeof(T)];    // Default values would take kilobytes of code.
  for (std::int64_t first = 0; first < count; first += chunk_size) {
    const std::int64_t size = min(chunk_size, count - first);
    for (std::int64_t i = 0; i < size; ++i) new (reinterpret_cast<T*>(chunk) + i) T(next(first + i));
    TBE_DETAIL_TRY(device.upload(destination + first, chunk, static_cast<std::size_t>(size) * sizeof(T)));
  }
  return {};
}

// CUB needs a GPU to size its scratch, so these are bounds, which each call checks.

/// The CUDA sort keeps a copy of the keys and the values, and a count of each digit for each tile of them.
constexpr std::size_t sort_scratch_bytes(std::int64_t count) {
  return static_cast<std::size_t>(8192 + 8 * count + count / 2);
}
/// The CUDA running sum keeps a few words for each tile.
constexpr std::size_t scan_scratch_bytes(std::int64_t count) { return static_cast<std::size_t>(4096 + count / 16); }

/// The bytes that `Arrays(arena, arguments...)` takes.
template <class Arrays, class... Arguments>
std::size_t bytes_for(const Arguments&... arguments) {
  Arena arena;
  static_cast<void>(Arrays(arena, arguments...));
  return arena.bytes();
}

TBE_DETAIL_NAMESPACE_END
