// Reading the faults of a device that runs behind the host.
#pragma once

#include "../core/config.hpp"
#include "../core/records.hpp"
#include "../core/table_set.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Waits for the device, then returns the fault in the set's record and clears it. No other operation waits.
template <class emb_t, class Device>
Status synchronize(const TableSet<emb_t>& tables, const Device& device) {
  TBE_DETAIL_TRY(detail::check_bound(tables));
  Fault* recorded = &tables.fault_record()->fault;
  Fault fault;
  TBE_DETAIL_TRY(device.copy(&fault, recorded, sizeof fault));
  if (fault.code == Code::ok) return {};
  const Fault none;
  TBE_DETAIL_TRY(device.copy(recorded, &none, sizeof none));
  return Status(fault);
}

}  // namespace ops
TBE_NAMESPACE_END
