// Leaves nothing in an object that has been moved from.
#pragma once

#include <utility>

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A `T` that is as new once it has been moved from. A plain move would copy its views, which would then reach into the
/// memory of the object that it was moved to. `T{}` must not allocate.
template <class T>
class EmptiedByMove : public T {
 public:
  EmptiedByMove() = default;
  EmptiedByMove(T&& value) : T(std::move(value)) {}
  EmptiedByMove(EmptiedByMove&& other) noexcept : T(other.take()) {}
  EmptiedByMove& operator=(EmptiedByMove&& other) noexcept {
    static_cast<T&>(*this) = other.take();
    return *this;
  }
  ~EmptiedByMove() = default;

 private:
  T take() { return std::exchange(static_cast<T&>(*this), T{}); }
};

}  // namespace detail
TBE_NAMESPACE_END
