// How the library reaches the private contents of its opaque public types.
#pragma once

#include <cstddef>

#include "../core/config.hpp"
#include "../core/span.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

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

  template <class Owner>
  static auto& tables(Owner& owner) {
    return owner.tables_;
  }

  template <class Owner>
  static const auto& memory(const Owner& owner) {
    return owner.memory_;
  }

  template <class Owner>
  static auto& history(Owner& owner) {
    return owner.history_;
  }
};

}  // namespace detail
TBE_NAMESPACE_END
