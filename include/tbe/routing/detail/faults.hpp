// What routing operations can find wrong with their data, in a form that a kernel can write.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct RoutingFault {
  enum Cause : std::int32_t {
    none,
    negative_length,
    past_indices,
    past_offset_type,
    bad_offsets,
    past_length_type,
    small_output,
    bad_id,
    bad_inverse,
  };

  Cause cause = none;
  /// In the order of the message.
  std::int64_t values[5] = {};

  TBE_HOST_DEVICE bool found() const { return cause != none; }

  Status status() const {
    const auto saying = [this](const char* pattern, Code code = Code::invalid_argument) {
      return Status(code, pattern, values[0], values[1], values[2], values[3], values[4]);
    };
    switch (cause) {
      case none:
        break;
      case negative_length:
        return saying("bag {} has a negative length: {}");
      case past_indices:
        return saying("bag {} has length {} and starts at {}, but there are only {} indices");
      case past_offset_type:
        return saying("bag {} has length {} and starts at {}, but the offsets' type holds at most {}");
      case bad_offsets:
        return saying("bag {} runs from {} to {}, but offsets must not be negative or fall");
      case past_length_type:
        return saying("bag {} runs from {} to {}, but the lengths' type holds at most {}");
      case small_output:
        return saying("the permuted features have {} indices, but the output has room for {}");
      case bad_id:
        return Status(Fault{Code::bad_id, values[0], values[1], values[2], values[3], values[4], 0});
      case bad_inverse:
        return saying("bad inverse index in feature {}, sample {}, position {}: {} is outside the {} distinct bags",
                      Code::bad_id);
    }
    return {};
  }
};

}  // namespace detail

/// Where a device that runs behind the host keeps the first fault of routing operations, until `ops::synchronize`
/// reads it. It lives in device memory and starts as zeros. Streams that overlap need one each.
struct RoutingRecord {
  detail::RoutingFault fault;
  /// How the threads of a running operation agree on its lowest bad place: the complement of that, or 0.
  std::uint64_t pending = 0;
};

TBE_NAMESPACE_END
