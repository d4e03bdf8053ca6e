// What a test sees of the library's calls to the CUDA runtime. The linker sends those through runtime_hooks.cu.
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace test {

/// While it lives, it is called after each launch of one of the library's own kernels.
class AfterEachLaunch {
 public:
  explicit AfterEachLaunch(std::function<void(cudaStream_t)> hook) { current = std::move(hook); }
  ~AfterEachLaunch() { current = nullptr; }

  static inline std::function<void(cudaStream_t)> current;
};

/// While it lives, the thread's current GPU is one that only pretends to exist.
struct OnOtherGpu {
  static constexpr int number = 1000;
  static inline thread_local bool is_current = false;
  /// The launches, copies, fills and allocations that any thread has asked of it.
  static inline int uses = 0;

  OnOtherGpu() { is_current = true; }
  ~OnOtherGpu() { is_current = false; }
};

}  // namespace test
