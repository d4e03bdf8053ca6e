// What each kind of fault says: its message, and how the numbers of that message and the members of a Fault match.
#pragma once

#include <array>
#include <cstdint>

#include "../core/config.hpp"
#include "../core/fault.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The values of `Fault::routing`.
enum class RoutingCheck : std::int32_t {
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

constexpr const char* pattern_of(const Fault& fault) {
  switch (static_cast<RoutingCheck>(fault.routing)) {
    case RoutingCheck::negative_length:
      return "bag {} has a negative length: {}";
    case RoutingCheck::past_indices:
      return "bag {} has length {} and starts at {}, but there are only {} indices";
    case RoutingCheck::past_offset_type:
      return "bag {} has length {} and starts at {}, but the offsets' type holds at most {}";
    case RoutingCheck::bad_offsets:
      return "bag {} runs from {} to {}, but offsets must not be negative or fall";
    case RoutingCheck::past_length_type:
      return "bag {} runs from {} to {}, but the lengths' type holds at most {}";
    case RoutingCheck::small_output:
      return "the permuted features have {} indices, but the output has room for {}";
    case RoutingCheck::bad_inverse:
      return "bad inverse index in feature {}, sample {}, position {}: {} is outside the {} distinct bags";
    default:
      break;
  }
  switch (fault.code) {
    case Code::bad_length:
      return "a sequence is too long in feature {}, bag {}: from position {} it has {} ids, but its max_length is {}";
    case Code::bad_id:
      return "bad id in feature {}, bag {}, position {}: id {} is outside the table's {} rows";
    case Code::bad_offsets:
      return "bad offsets in feature {}, bag {}: it runs from {} to {}, but offsets must rise and stay within the {} "
             "indices";
    case Code::bad_gradient:
      if (fault.limit != 0)
        return "bad sparse gradient {}: table {}, at entry {}, starts at {}, where the values do not have {} floats";
      if (fault.position < 0 && fault.value == -2)
        return "bad sparse gradient {}: its count is {}, which marks a norm that is not finite";
      return fault.position < 0
                 ? "bad sparse gradient {}: its count is {} (-1 marks a faulty batch), which its arrays cannot hold"
                 : "bad sparse gradient {}: table {}, at entry {}, has no row {}";
    case Code::bad_table:
      return "there is no table {} (row {}, entry {}): the layout has {}";
    case Code::bad_row:
      return "table {} has no row {} (entry {}): it has {} rows";
    case Code::bad_remapping:
      return "table {} remaps row {} (entry {}) outside its {} stored rows";
    case Code::bad_slot:
      return "table {}, row {} (entry {}) has cache slot {}, which the cache lacks or is too narrow for";
    case Code::bad_value:
      return "table {}, row {} (entry {}) has a value that is not finite, or that its format cannot hold";
    case Code::bad_size:
      return "the values have {} elements, but the listed rows need {}";
    default:
      return "ok";
  }
}

using MessageNumbers = std::array<std::int64_t, 6>;

constexpr MessageNumbers numbers_of(const Fault& fault) {
  switch (static_cast<RoutingCheck>(fault.routing)) {
    case RoutingCheck::negative_length:
    case RoutingCheck::past_indices:
    case RoutingCheck::past_offset_type:
      return {fault.bag, fault.value, fault.position, fault.limit};
    case RoutingCheck::bad_offsets:
    case RoutingCheck::past_length_type:
      return {fault.bag, fault.position, fault.value, fault.limit};
    case RoutingCheck::small_output:
      return {fault.value, fault.limit};
    default:
      return {fault.feature, fault.bag, fault.position, fault.value, fault.limit, fault.step};
  }
}

TBE_HOST_DEVICE constexpr bool is_about_listed_rows(Code code) {
  return code >= Code::bad_table && code != Code::bad_length;
}

/// Takes a fault that starts with the numbers of its message, and fills in the members that name them.
TBE_HOST_DEVICE constexpr Fault with_named_members(Fault fault) {
  if (fault.code == Code::bad_size) {
    fault.value = fault.feature;
    fault.limit = fault.bag;
  } else if (fault.code == Code::bad_gradient) {
    fault.gradient = static_cast<std::int32_t>(fault.feature);
    fault.entry = static_cast<std::int32_t>(fault.position);
    if (fault.entry < 0) {
      fault.value = fault.bag;
    } else {
      fault.table = fault.bag;
      if (fault.limit == 0) fault.row = fault.value;
    }
  } else if (is_about_listed_rows(fault.code)) {
    fault.table = fault.feature;
    fault.row = fault.bag;
    fault.entry = static_cast<std::int32_t>(fault.position);
    if (fault.code <= Code::bad_remapping) fault.limit = fault.value;
  }
  return fault;
}

}  // namespace detail
TBE_NAMESPACE_END
