// What a guarded update does, once for every device. `skip_if_not_finite` turns the guard on for the next update.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/records.hpp"
#include "../../policies/optimizer.hpp"
#include "../float_bits.hpp"
#include "rounding.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Whether the next update is to be guarded. A table set that no update uses may have no record.
TBE_HOST_DEVICE bool guard_is_on(const StepRecord* record) { return record != nullptr && record->guard != 0; }

/// 2 where `x` is NaN or its magnitude is past `largest`, and otherwise 0. It reads bits, to hold under fast maths too.
template <class Floats>
TBE_HOST_DEVICE Floats excess(const Floats& x, float largest) {
  return from_bits((((to_bits(x) & 0x7fffffffU) + (0x7fffffffU - to_bits(largest))) >> 1) & 0x40000000U);
}

TBE_HOST_DEVICE float total_excess(float& scalar, float largest) { return excess(scalar, largest); }

template <class Row>
TBE_HOST_DEVICE float total_excess(Row& row, float largest) {
  return sum([=](auto x) TBE_INLINE_LAMBDA { return excess(x, largest); }, row);
}

struct RowGuard {
  StepRecord* record;
  bool on;

  TBE_HOST_DEVICE explicit RowGuard(StepRecord* step) : record(step), on(step->guarded != 0) {}

  /// Takes the rows and scalars that an optimizer has stepped, and says whether they must not be stored.
  template <class emb_t, class Row, class... State>
  TBE_HOST_DEVICE static bool refuses(Row& weights, Row& /*gradient*/, State&... state) {
    float total = total_excess(weights, largest_finite<emb_t>());
    ((total += total_excess(state, largest_finite<float>())), ...);
    return total != 0;
  }

  /// One thread calls this for each row that was refused.
  TBE_HOST_DEVICE void count_row() const {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(&record->skipped_rows), 1ULL);
#else
    __atomic_fetch_add(&record->skipped_rows, 1, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace detail
TBE_NAMESPACE_END
