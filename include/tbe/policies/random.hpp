// Counter-based random numbers: a function of seed, step, table, row and column, and so the same on every device,
// for any thread count and under any sharding.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../core/integers.hpp"
#include "../core/table_set.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class RowRandom {
 public:
  TBE_HOST_DEVICE explicit RowRandom(std::uint64_t key) : key_(key) {}

  /// 32 bits for a column, or for each of a vector of columns.
  template <class Bits>
  TBE_HOST_DEVICE Bits operator()(const Bits& column) const {
    Bits x = column * 0x9e3779b1U + static_cast<std::uint32_t>(key_);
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
      : key_(hash_combine(hash_combine(mix64(seed), step), table.id)), first_row_(table.first_row) {}

  TBE_HOST_DEVICE RowRandom row(std::int64_t index) const { return RowRandom(hash_combine(key_, first_row_ + index)); }

 private:
  std::uint64_t key_;
  std::int64_t first_row_;
};

/// Maps random bits to [low, high], with the same result whether or not the compiler fuses the arithmetic.
TBE_HOST_DEVICE float uniform(std::uint32_t bits, float low, float high) {
  // Two 24-bit factors multiply exactly in double.
  const double unit = static_cast<double>(bits >> 8) * 0x1p-24;
  return static_cast<float>(static_cast<double>(low) + unit * static_cast<double>(high - low));
}

}  // namespace detail
TBE_NAMESPACE_END
