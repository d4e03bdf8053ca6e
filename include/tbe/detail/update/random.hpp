// Counter-based random numbers: a function of seed, step, table, row and column, and so the same on every device,
// for any thread count and under any sharding.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../integers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class RowRandom {
 public:
  TBE_HOST_DEVICE explicit RowRandom(std::uint64_t key) : key_(key) {}

  /// Bits for a column, or for each of a vector of them, in one multiplication. They are uniform, and all but the low
  /// ones are independent in pairs, which is all that the mean and the variance of rounding errors depend on.
  template <class Bits>
  TBE_HOST_DEVICE Bits for_rounding(const Bits& column) const {
    return column * static_cast<std::uint32_t>(key_ >> 32) + static_cast<std::uint32_t>(key_);
  }

  /// 32 well-mixed bits for a column.
  TBE_HOST_DEVICE std::uint32_t operator()(std::uint32_t column) const {
    std::uint32_t x = column * 0x9e3779b1U + static_cast<std::uint32_t>(key_);
    x = (x ^ (x >> 16) ^ static_cast<std::uint32_t>(key_ >> 32)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return x ^ (x >> 16);
  }

 private:
  std::uint64_t key_;
};

class TableRandom {
 public:
  /// Step 0 draws the initial values.
  TBE_HOST_DEVICE TableRandom(std::uint64_t seed, std::int64_t step, const TableInfo& table)
      : key_(hash_combine(hash_combine(mix64(seed), step), table.id) + static_cast<std::uint64_t>(table.first_row)),
        records_(table.keys == nullptr ? nullptr : table.keys->index.records) {}

  /// For an id or a key.
  TBE_HOST_DEVICE RowRandom id(std::int64_t value) const {
    return RowRandom(mix64(key_ + static_cast<std::uint64_t>(value)));
  }

  /// For a stored row, by what it is and not by where it lies.
  TBE_HOST_DEVICE RowRandom row(std::int64_t stored) const {
    return id(TBE_DETAIL_LIKELY(records_ == nullptr) ? stored : records_[stored].key());
  }

 private:
  std::uint64_t key_;
  const KeyRecord* records_;
};

}  // namespace detail
TBE_NAMESPACE_END
