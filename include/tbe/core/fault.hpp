// The kinds of error, and the details of one that is in the data.
#pragma once

#include "config.hpp"

TBE_NAMESPACE_BEGIN

/// Why a call failed.
enum class Code : std::int32_t {
  ok,                ///< The call succeeded.
  invalid_argument,  ///< A size, shape or setting is wrong.
  limit_exceeded,    ///< A size is past one of `tbe::limits`.
  bad_id,            ///< An id is outside its table.
  bad_offsets,       ///< A bag runs backwards or outside the indices.
  bad_gradient,      ///< An entry or the count of a SparseGradient is out of range.
  out_of_memory,     ///< An allocation failed.
  device_error,      ///< The device's runtime failed; `Status::device_code` has its own code.
  io_error,          ///< The system failed to read or write a file.
  bad_file,          ///< A file is truncated or corrupt, or does not match the tables.
  bad_table,         ///< A list of rows names a table that the layout lacks.
  bad_row,           ///< It names a row outside its table.
  bad_remapping,     ///< It names a row that is remapped outside the stored rows.
  bad_slot,          ///< It names a cache slot that cannot hold its row.
  bad_value,         ///< A value is not finite, or its row's format cannot hold it.
  bad_size,          ///< There are more or fewer values than the listed rows have.
  bad_length,        ///< A bag of a sequence feature has more ids than its `max_length`.
  not_finite,        ///< An update left a row as it was, since it would not stay finite. The other rows have stepped.
  no_room,           ///< A list of rows has more distinct keys than their table has rows to give.
};

/// The first thing that a call found wrong with its data. Which members apply depends on `code`:
///
/// | Code | Where | `value` | `limit` |
/// |---|---|---|---|
/// | `bad_id` | `feature`, `table`, `bag`, `position` | The id | The table's rows |
/// | `bad_offsets` | `feature`, `table`, `bag`; it starts at `position` | The bag's end | The number of indices |
/// | `bad_length` | `feature`, `table`, `bag`; it starts at `position` | The bag's length | The `max_length` |
/// | `bad_gradient`, for an entry | `gradient`, `entry`, `table`, `row` | | |
/// | `bad_gradient`, for a start | `gradient`, `entry`, `table` | The start | The table's width |
/// | `bad_gradient`, for the count | `gradient`; `entry` is -1 | The count | |
/// | `bad_table` | `entry`, `table`, `row` | | The number of tables |
/// | `bad_row`, `bad_remapping` | `entry`, `table`, `row` | | The table's rows, or its stored rows |
/// | `bad_slot` | `entry`, `table`, `row` | The slot | |
/// | `bad_value` | `entry`, `table`, `row` | | |
/// | `no_room` | `entry`, `table` and `row` of a key that does not fit | | The table's capacity |
/// | `bad_size` | | The values given | The values needed |
/// | `not_finite` | `table`, `row`, which is the key in a keyed table | | |
struct Fault {
  Code code = Code::ok;        ///< `ok` if there is no fault.
  std::int64_t feature = 0;    ///< The feature of the bad id or bag.
  std::int64_t bag = 0;        ///< Counted over all features: the bag starts at `offsets[bag]`.
  std::int64_t position = 0;   ///< A place among the indices.
  std::int64_t value = 0;      ///< The number that is wrong.
  std::int64_t limit = 0;      ///< The bound that it breaks.
  std::int64_t step = 0;       ///< The number of updates that had been made.
  std::int64_t table = -1;     ///< The table, as the caller numbered it; -1 if there is none.
  std::int64_t row = -1;       ///< The row, as the caller numbered it; -1 if there is none.
  std::int32_t entry = -1;     ///< The place in a list of rows or in a sparse gradient; -1 if there is none.
  std::int32_t gradient = -1;  ///< Which of the call's sparse gradients; -1 if there is none.
  std::int32_t routing = 0;    ///< Not 0 if a routing operation found the fault. It then names no table.
};

TBE_NAMESPACE_END
