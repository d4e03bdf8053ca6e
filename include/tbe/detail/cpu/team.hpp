// Running a call's tasks on the caller's threads.
#pragma once

#include <atomic>

#include "../../cpu/tuning.hpp"
#include "../base/exceptions.hpp"
#include "abi.hpp"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif
#endif

TBE_CPU_NAMESPACE_BEGIN

#ifdef _OPENMP
/// GCC's OpenMP would wait for ever for threads that a fork has left behind, so such a child works alone.
inline bool has_lost_threads = false;
inline const int fork_watch = ::pthread_atfork(nullptr, nullptr, [] {
#if defined(__clang__)
// Its runtime starts new threads by itself.
#elif __has_include(<sys/single_threaded.h>)
  has_lost_threads = has_lost_threads || __libc_single_threaded == 0;
#else
  has_lost_threads = true;
#endif
});

inline constexpr bool has_openmp = true;
inline int default_threads() { return omp_get_max_threads(); }

/// In seconds, for which it has had a core.
inline double time_of_this_thread() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

/// Whether OpenMP's threads have lately saved the calling thread any time. While other work has their cores, each
/// parallel loop waits for a thread that is not running, and the caller is quicker alone. Times are in seconds.
class TeamRecord {
 public:
  static TeamRecord& of_this_thread() {
    static thread_local TeamRecord record;
    return record;
  }

  bool is_resting() {
    if (rests_until_ != 0 && omp_get_wtime() >= rests_until_) rests_until_ = 0;
    return rests_until_ != 0;
  }

  /// A loss that earlier gains do not cover buys a rest so long that trying again costs little.
  void note(double saved) {
    credit_ = min(credit_ + saved, most_credit);
    if (credit_ >= 0) return;
    rests_until_ = omp_get_wtime() + min(-credit_ * rest_per_loss, longest_rest);
    credit_ = 0;
  }

 private:
  static constexpr double most_credit = 0.1;  // An idle virtual machine's odd interruption costs less.
  static constexpr double rest_per_loss = 32;
  static constexpr double longest_rest = 0.5;

  double credit_ = 0.0025;  // Starting the threads takes time too.
  double rests_until_ = 0;
};

inline int useful_threads(int threads) {
  return threads > 1 && TeamRecord::of_this_thread().is_resting() ? 1 : threads;
}
#else
inline constexpr bool has_openmp = false;
inline int default_threads() { return 1; }
inline int useful_threads(int threads) { return threads; }
#endif

/// One thread's identity while it works through a list of tasks.
struct Worker {
  int index = 0;
  Range warm;

  /// A finished task's scratch is free and still in this core's cache, so a later task that fits uses it instead of
  /// its `own`. Returns where to start. Only for scratch that nothing reads after the task.
  std::int64_t borrow(Range own) {
    if (warm.size() < own.size()) warm = own;
    return warm.begin;
  }
};

/// The threads of one call.
struct Team {
  int size = 1;
  int openmp_size = 1;
  const ParallelFor* parallel_for = nullptr;  // Null means OpenMP.
  std::int64_t task_bytes = 1;

  /// Several for each thread, so that one slow task does not hold the others up.
  std::int64_t tasks_for(std::int64_t bytes) const {
    constexpr std::int64_t tasks_per_thread = 8;
    return size == 1 ? 1 : max<std::int64_t>(1, min(size * tasks_per_thread, bytes / task_bytes));
  }

  /// The part of the team that is worth waking to move this many bytes.
  Team for_bytes(std::int64_t bytes) const {
    return {static_cast<int>(min<std::int64_t>(size, tasks_for(bytes))), openmp_size, parallel_for, task_bytes};
  }

  /// Calls `body(task, worker)` for every task. Calls with the same worker index, which is below `size`, never overlap.
  template <class Body>
  void run(std::int64_t tasks, const Body& body) const {
    std::atomic<std::int64_t> next{0};
    const int workers = static_cast<int>(min<std::int64_t>(size, tasks));
    Tally tally{tasks};
    const auto work = [&](int index) {
      Worker worker{index, {}};
      for (std::int64_t own = 0;; ++own) {
        const std::int64_t task = workers == 1 ? own : next.fetch_add(1, std::memory_order_relaxed);
        if (task >= tasks) {
          if (index == 0) tally.of_caller = own;
          return;
        }
        body(task, worker);
      }
    };
    start(workers, Task(&work), tally);
  }

  /// Calls `body(share)` for shares of `whole`, on as many threads as `bytes` of work can use.
  template <class Body>
  void share_out(Range whole, std::int64_t bytes, const Body& body) const {
    const std::int64_t tasks = tasks_for(bytes);
    run(tasks, [&](std::int64_t task, Worker& /*worker*/) { body(whole.share(task, tasks)); });
  }

  struct Tally {
    std::int64_t tasks;
    std::int64_t of_caller = 0;
  };

  /// Not inlined, which would compile each body a second time for the calling thread.
  TBE_DETAIL_OUT_OF_LINE void start(int workers, Task work, [[maybe_unused]] const Tally& tally) const {
    if (workers <= 1) return work(0);
    if (parallel_for != nullptr) {
      static_cast<void>(without_throwing([&] {
        (*parallel_for)(workers, work);
        return Status{};
      }));
      // A pool that throws, or is cancelled, leaves tasks that nobody took. Rows may have changed by now, so the call
      // can only go on.
      return work(0);
    }
#ifdef _OPENMP
    TeamRecord& record = TeamRecord::of_this_thread();
    if (has_lost_threads || record.is_resting()) return work(0);
    const double start = omp_get_wtime();
    double worked = 0;
    // Always the whole team: OpenMP runtimes end and restart threads when its size changes.
#pragma omp parallel num_threads(openmp_size)
    {
      const int index = omp_get_thread_num();
      if (index == 0) worked = -time_of_this_thread();
      if (index < workers) work(index);
      if (index == 0) worked += time_of_this_thread();
    }
    // The caller's own pace says how long all tasks would have taken it.
    const double share = static_cast<double>(tally.of_caller) / static_cast<double>(tally.tasks);
    record.note(worked / max(share, 1.0 / workers) - (omp_get_wtime() - start));
#else
    work(0);
#endif
  }
};

/// Calls `body(task)` for every task. True if all of them return true.
template <class Body>
bool all_tasks(const Team& team, std::int64_t tasks, const Body& body) {
  std::atomic<bool> all{true};
  team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    if (!body(task)) all.store(false, std::memory_order_relaxed);
  });
  return all;
}

/// The same for `Team::share_out`.
template <class Body>
bool all_shares(const Team& team, Range whole, std::int64_t bytes, const Body& body) {
  const std::int64_t tasks = team.tasks_for(bytes);
  return all_tasks(team, tasks, [&](std::int64_t task) { return body(whole.share(task, tasks)); });
}

/// One of `parts` shares of the numbers below `count`, whose costs are nearly equal.
template <class Cost>
Range share_by_cost(std::int64_t count, std::int64_t part, std::int64_t parts, const Cost& cost_before) {
  const auto number_at = [&](std::int64_t cost) {
    return first_where<std::int64_t>(0, count, [&](std::int64_t number) { return cost_before(number) >= cost; });
  };
  const Range costs = Range{0, cost_before(count)}.share(part, parts);
  return {number_at(costs.begin), number_at(costs.end)};
}

struct TablePart {
  int table;
  int index;
  int count;

  bool alone() const { return count == 1; }
  Range of(Range whole) const { return whole.share(index, count); }
};

/// Runs a job for each table, with a barrier between the phases of a table.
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
      const auto number = static_cast<int>(task);
      const auto ends_later = [&](int table) { return first_part[table + 1] > number; };
      const int table = first_part[tables] == tables ? number : first_where(0, tables - 1, ends_later);
      const TablePart part{table, number - first_part[table], first_part[table + 1] - first_part[table]};
      if (part.alone() && phase != 0) return;
      for (int own = phase; job.run(part, own, worker); ++own)
        if (!part.alone()) return more.store(true, std::memory_order_relaxed);
    });
  }
}

TBE_CPU_NAMESPACE_END
