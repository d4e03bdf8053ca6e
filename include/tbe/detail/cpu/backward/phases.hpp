// Runs a job of several phases for each table, with a barrier between the phases of a table.
//
// A small table is one task that goes through all its phases while its data is in the cache. A large one is cut into
// parts, and each phase of all large tables is one parallel loop. So neither many tables nor one leaves a thread idle.
#pragma once

#include <atomic>
#include <cstdint>

#include "../../base/integers.hpp"
#include "../abi.hpp"
#include "../team.hpp"

TBE_CPU_NAMESPACE_BEGIN

struct TablePart {
  int table;
  int index;
  int count;

  bool alone() const { return count == 1; }
  Range of(Range whole) const { return whole.share(index, count); }
};

/// `job.bytes(table)` is a table's work and `job.most_parts(table)` bounds its parts. `job.run(part, phase, worker)`
/// returns whether there is another phase. `first_part` is scratch for one number more than there are tables.
template <class Job>
void run_phases(const Job& job, int tables, const Team& all, std::int32_t* first_part) {
  std::int64_t bytes = 0;
  for (int table = 0; table < tables && all.size > 1; ++table) bytes += job.bytes(table);
  const Team team = all.for_bytes(bytes);
  const std::int64_t part_bytes = bytes / all.tasks_for(bytes) + 1;
  first_part[0] = 0;
  for (int table = 0; table < tables; ++table) {
    std::int64_t parts = 1;
    if (team.size > 1) parts = max(parts, min((job.bytes(table) + part_bytes / 2) / part_bytes, job.most_parts(table)));
    first_part[table + 1] = first_part[table] + static_cast<std::int32_t>(parts);
  }

  std::atomic<bool> more{true};
  for (int phase = 0; more.exchange(false); ++phase) {
    team.run(first_part[tables], [&](std::int64_t task, Worker& worker) {
      const int table = first_part[tables] == tables
                            ? static_cast<int>(task)
                            : first_where(0, tables - 1, [&](int t) { return first_part[t + 1] > task; });
      const TablePart part{table, static_cast<int>(task) - first_part[table],
                           first_part[table + 1] - first_part[table]};
      if (part.alone() && phase != 0) return;
      for (int own = phase; job.run(part, own, worker); ++own) {
        if (!part.alone()) return more.store(true, std::memory_order_relaxed);
      }
    });
  }
}

TBE_CPU_NAMESPACE_END
