// Reading the faults of a device that runs behind the host.
#pragma once

#include <cstddef>

#include "../core/config.hpp"
#include "../core/records.hpp"
#include "../core/table_set.hpp"
#include "../detail/fault.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Waits for the device, then returns the first fault in the set's record and clears it. No other operation on tables
/// waits. On the CPU there is never such a fault, since every operation returns its own.
/// @param tables A table set that `bind` has filled.
/// @param device The device to wait for.
/// @return That fault, a failure of the device, or an error if the set is not bound.
template <class emb_t, class Device>
Status synchronize(const TableSet<emb_t>& tables, const Device& device) {
  TBE_DETAIL_TRY(detail::check_bound(tables));
  return detail::take_fault(tables.fault_record(), device);
}

}  // namespace ops
TBE_NAMESPACE_END
