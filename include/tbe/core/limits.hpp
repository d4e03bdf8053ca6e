// The largest sizes that the library takes. Anything past them is refused with Code::limit_exceeded.
#pragma once

#include "config.hpp"

TBE_NAMESPACE_BEGIN
namespace limits {

inline constexpr std::int64_t rows = 0xffffffff;                ///< Rows of one table.
inline constexpr std::int64_t cache_rows = 1 << 30;             ///< Rows in the cache of one table.
inline constexpr std::int64_t dim = 1 << 20;                    ///< Columns of one table.
inline constexpr std::int64_t row_stride = 1 << 29;             ///< Elements from one row of a table to the next.
inline constexpr std::int64_t total_dim = 0x7fffffff;           ///< Columns of all features together.
inline constexpr std::int64_t weights = std::int64_t{1} << 50;  ///< Elements of all tables together.
inline constexpr std::int64_t features = 1 << 20;               ///< Features, and also tables.
inline constexpr std::int64_t blocks = 1 << 24;                 ///< Features times ranks of a variable batch.
inline constexpr std::int64_t indices = 0x7fffffff;             ///< Indices of one batch.
inline constexpr std::int64_t bags = 0x7fffffff;                ///< Bags of one batch, over all features.
inline constexpr std::int64_t row_ids = (1 << 30) - 1;          ///< Rows named in one update or gather.
inline constexpr int state_slots = 4;                           ///< State slots of one optimizer.

}  // namespace limits
TBE_NAMESPACE_END
