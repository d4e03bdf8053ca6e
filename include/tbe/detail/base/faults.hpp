// What each kind of fault says: its message, and which members of a Fault are the numbers in it.
#pragma once

#include <array>

#include "../../core/fault.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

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

using MessageNumbers = std::array<std::int64_t, 6>;

struct FaultMessage {
  const char* pattern;
  /// A letter for each number: feature, bag, position, value, limit, step, table, row, entry or gradient. Those past
  /// the last `{}` are kept but not shown.
  const char* members;
};

constexpr FaultMessage message_of(const Fault& fault) {
  switch (static_cast<RoutingCheck>(fault.routing)) {
    case RoutingCheck::negative_length:
      return {"bag {} has a negative length: {}", "bvpl"};
    case RoutingCheck::past_indices:
      return {"bag {} has length {} and starts at {}, but there are only {} indices", "bvpl"};
    case RoutingCheck::past_offset_type:
      return {"bag {} has length {} and starts at {}, but the offsets' type holds at most {}", "bvpl"};
    case RoutingCheck::bad_offsets:
      return {"bag {} runs from {} to {}, but offsets must not be negative or fall", "bpvl"};
    case RoutingCheck::past_length_type:
      return {"bag {} runs from {} to {}, but the lengths' type holds at most {}", "bpvl"};
    case RoutingCheck::small_output:
      return {"the permuted features have {} indices, but the output has room for {}", "vl"};
    case RoutingCheck::bad_inverse:
      return {"bad inverse index in feature {}, sample {}, position {}: {} is outside the {} distinct bags", "fbpvls"};
    default:
      break;
  }
  switch (fault.code) {
    case Code::bad_length:
      return {"a sequence is too long in feature {}, bag {}: from position {} it has {} ids, but its max_length is {}",
              "fbpvls"};
    case Code::bad_id:
      return {"bad id in feature {}, bag {}, position {}: id {} is outside the table's {} rows", "fbpvls"};
    case Code::bad_offsets:
      return {
          "bad offsets in feature {}, bag {}: it runs from {} to {}, but offsets must rise and stay within the {} "
          "indices",
          "fbpvls"};
    case Code::bad_gradient:
      if (fault.limit != 0)
        return {"bad sparse gradient {}: table {}, at entry {}, starts at {}, where the values do not have {} floats",
                "gtevls"};
      if (fault.entry >= 0) return {"bad sparse gradient {}: table {}, at entry {}, has no row {}", "gters"};
      if (fault.value == -2)
        return {"bad sparse gradient {}: its count is {}, which marks a norm that is not finite", "gvs"};
      return {"bad sparse gradient {}: its count is {} (-1 marks a faulty batch), which its arrays cannot hold", "gvs"};
    case Code::bad_table:
      return {"there is no table {} (row {}, entry {}): the layout has {}", "trels"};
    case Code::bad_row:
      return {"table {} has no row {} (entry {}): it has {} rows", "trels"};
    case Code::bad_remapping:
      return {"table {} remaps row {} (entry {}) outside its {} stored rows", "trels"};
    case Code::bad_slot:
      return {"table {}, row {} (entry {}) has cache slot {}, which the cache lacks or is too narrow for", "trevs"};
    case Code::bad_value:
      return {"table {}, row {} (entry {}) has a value that is not finite, or that its format cannot hold", "tres"};
    case Code::bad_size:
      return {"the values have {} elements, but the listed rows need {}", "vls"};
    case Code::no_room:
      return {"table {} has no room for key {} (entry {}): the list has more keys than its capacity of {}", "trels"};
    case Code::not_finite:
      return {"table {}, row {} would not stay finite, so it has not stepped; the rows that stay finite have", "trs"};
    default:
      return {"ok", ""};
  }
}

/// Swaps the members that `letters` name with `numbers`, which so serves to take a fault apart and to put it together.
constexpr void exchange_members(Fault& fault, const char* letters, MessageNumbers& numbers) {
  std::int64_t entry = fault.entry;
  std::int64_t gradient = fault.gradient;
  std::int64_t* const members[] = {&fault.feature, &fault.bag,   &fault.position, &fault.value, &fault.limit,
                                   &fault.step,    &fault.table, &fault.row,      &entry,       &gradient};
  for (std::size_t place = 0; letters[place] != '\0'; ++place) {
    int member = 0;
    while ("fbpvlstreg"[member] != letters[place]) ++member;
    const std::int64_t number = numbers[place];
    numbers[place] = *members[member];
    *members[member] = number;
  }
  fault.entry = static_cast<std::int32_t>(entry);
  fault.gradient = static_cast<std::int32_t>(gradient);
}

TBE_HOST_DEVICE constexpr bool is_about_listed_rows(Code code) {
  return (code >= Code::bad_table && code <= Code::bad_size) || code == Code::no_room;
}

TBE_DETAIL_NAMESPACE_END
