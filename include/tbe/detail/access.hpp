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

  /// Makes an owner of tables that a binding holds: see `TableStore::borrow`. `first` makes it, and `second` fills it.
  template <class Owner, class... Arguments>
  static Owner unfinished(const Arguments&... first) {
    return Owner(first...);
  }

  template <class Owner, class... Arguments>
  static auto finish(Owner& owner, const Arguments&... second) {
    return owner.create(second...);
  }

  template <class Owner>
  static auto& store(Owner& owner) {
    return owner.store_;
  }
};

}  // namespace detail
TBE_NAMESPACE_END
