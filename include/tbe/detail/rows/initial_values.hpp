// Initial values, once for every device.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../sampler.hpp"
#include "../table.hpp"
#include "../update/random.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The initial value of one column. `random` is `TableRandom(seed, 0, table).row(id)`.
template <class emb_t>
TBE_HOST_DEVICE emb_t initial_value(const Sampler& sampler, const RowRandom& random, int column) {
  return static_cast<emb_t>(sampler(random(static_cast<std::uint32_t>(column))));
}

/// Fills one table.
template <class emb_t>
struct InitializeCall {
  TableList tables;
  int table;
  Sampler sampler;
  std::uint64_t seed;
};

}  // namespace detail
TBE_NAMESPACE_END
