// What the library's opaque public types are built with.
#pragma once

#include "../../core/span.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Opens the opaque views to the operations.
struct Access {
  template <class View>
  static Span<std::byte> storage(const View& view) {
    return view.storage_;
  }

  template <class View>
  static auto& contents(View& view) {
    return view.contents_;
  }

  template <class Device>
  static auto settings(const Device& device) {
    return device.settings();
  }
  template <class Owner>
  static auto& model(const Owner& owner) {
    return owner.model();
  }

  template <class Owner, class... Arguments>
  static Owner make(const Arguments&... arguments) {
    return Owner(arguments...);
  }
  template <class Owner, class... Arguments>
  static auto create_over(Owner& owner, const Arguments&... arguments) {
    return owner.create_over(arguments...);
  }

  template <class Owner>
  static void view_table(Owner& owner, int table) {
    owner.view_table(table);
  }

  template <class Owner, class On, class Call>
  static auto attempt(const Owner& owner, const On& on, const Call& call) {
    return owner.attempt(on, call);
  }
  template <class Owner, class... Arguments>
  static auto gather(const Owner& owner, const Arguments&... arguments) {
    return owner.gather(arguments...);
  }
};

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

 private:
  T take() { return std::exchange(static_cast<T&>(*this), T{}); }
};

TBE_DETAIL_NAMESPACE_END
