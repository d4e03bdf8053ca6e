// The device with no data.
#pragma once

#include <cstddef>

#include "../core/config.hpp"
#include "../core/span.hpp"
#include "../core/status.hpp"

TBE_NAMESPACE_BEGIN

/// Runs every check of an operation's sizes and shapes, and nothing else. Its pointers may be null.
class Meta {
 public:
  static constexpr bool on_host = true;
  static constexpr bool has_data = false;

  static Status upload(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { return {}; }
  static Status copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { return {}; }
  static Status fill(Span<float> /*values*/, float /*value*/) { return {}; }

  template <class... Arguments>
  static Status run(const Arguments&... /*arguments*/) {
    return {};
  }
};

TBE_NAMESPACE_END
