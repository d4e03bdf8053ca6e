// Lays arrays out in a caller's buffer. The same code sizes the buffer, so the two cannot disagree.
#pragma once

#include <cstddef>
#include <cstdint>

#include "config.hpp"
#include "integers.hpp"
#include "span.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class Carver {
 public:
  static constexpr std::size_t alignment = 256;

  /// With no buffer it only measures.
  Carver() = default;
  explicit Carver(Span<std::byte> buffer) : buffer_(buffer) {}

  /// Null if the array does not fit.
  template <class T>
  T* take(std::int64_t count) {
    const std::size_t start = round_up(used_, alignment);
    used_ = start + static_cast<std::size_t>(count) * sizeof(T);
    if (buffer_.data() == nullptr || bytes() > buffer_.size()) return nullptr;
    const auto address = reinterpret_cast<std::uintptr_t>(buffer_.data());
    return reinterpret_cast<T*>(buffer_.data() + (round_up<std::uintptr_t>(address, alignment) - address) + start);
  }

  Span<std::byte> take_bytes(std::size_t count) { return {take<std::byte>(static_cast<std::int64_t>(count)), count}; }

  /// Enough for the arrays taken so far, in a buffer of any alignment.
  std::size_t bytes() const { return used_ + alignment - 1; }

  /// How many of `wanted` groups of `count` elements the next array has room for. All of them when only measuring.
  template <class T>
  std::int64_t fitting(std::int64_t count, std::int64_t wanted) const {
    if (buffer_.data() == nullptr) return wanted;
    const std::size_t left = buffer_.size() - smaller(buffer_.size(), round_up(used_, alignment) + alignment - 1);
    return smaller(wanted, static_cast<std::int64_t>(left / sizeof(T)) / count);
  }

  Status check(const char* name) const {
    const std::size_t given = buffer_.data() == nullptr ? 0 : buffer_.size();
    if (given >= bytes()) return {};
    return invalid("the {name} has {} bytes, but needs {}", given, bytes()).about(name);
  }

 private:
  Span<std::byte> buffer_;
  std::size_t used_ = 0;
};

/// The bytes that `Arrays(carver, arguments...)` takes.
template <class Arrays, class... Arguments>
std::size_t bytes_for(const Arguments&... arguments) {
  Carver carver;
  static_cast<void>(Arrays(carver, arguments...));
  return carver.bytes();
}

}  // namespace detail
TBE_NAMESPACE_END
