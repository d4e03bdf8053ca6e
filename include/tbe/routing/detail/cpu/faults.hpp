// Routing kernels only notice that something is wrong; a plain scan then finds the first fault.
#pragma once

#include "../../../detail/cpu/team.hpp"
#include "../../../detail/tables/findings.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class Checks>
TBE_DETAIL_COLD Status first_routing_fault(const Checks& checks) {
  for (std::int64_t place = 0; place < checks.places(); ++place) {
    if (const Fault fault = checks.fault_at(place); fault.code != Code::ok) return Status(fault);
  }
  return {};
}

/// Calls `body(task)` for every task. True if all of them return true.
template <class Body>
bool all_tasks(const Team& team, std::int64_t tasks, const Body& body) {
  std::atomic<bool> all{true};
  team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    if (!body(task)) all.store(false, std::memory_order_relaxed);
  });
  return all;
}

TBE_CPU_NAMESPACE_END
