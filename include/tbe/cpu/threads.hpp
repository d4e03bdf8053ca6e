// How a caller lends its own threads to the CPU device.
#pragma once

#include <functional>

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// A reference to the body of a parallel loop. It is small enough for a `std::function` to hold without allocating.
class Task {
 public:
  /// Refers to `*body`, which is called with an `int` and must outlive the task.
  template <class Body>
  explicit Task(const Body* body)
      : body_(body), call_([](const void* erased, int index) { (*static_cast<const Body*>(erased))(index); }) {}

  /// Runs the body for one index of the loop.
  template <class Index>
  void operator()(Index index) const {
    call_(body_, static_cast<int>(index));
  }

 private:
  const void* body_;
  void (*call_)(const void*, int);
};

/// Calls `task(i)` once for each i below `count`, in any order on any threads, and returns when all are done.
/// Tasks never wait for each other and never throw. If it throws, the calling thread does what is left and the call
/// succeeds; no task may then be running, or start later.
using ParallelFor = std::function<void(int count, Task task)>;

TBE_NAMESPACE_END
