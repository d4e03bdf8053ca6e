// Streams and graphs that clean up after themselves.
#pragma once

#include <cuda_runtime.h>

#include "../support/catch.hpp"

namespace test {

inline void require_success(cudaError_t error) { REQUIRE(error == cudaSuccess); }

struct Stream {
  cudaStream_t handle = nullptr;

  Stream() { require_success(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)); }
  ~Stream() { cudaStreamDestroy(handle); }

  /// Later work here waits for what `other` has been given so far.
  void wait_for(const Stream& other) const {
    cudaEvent_t event = nullptr;
    require_success(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    require_success(cudaEventRecord(event, other.handle));
    require_success(cudaStreamWaitEvent(handle, event));
    require_success(cudaEventDestroy(event));
  }
};

/// Capturing fails if the work allocates, waits or reads back.
class Graph {
 public:
  template <class Work>
  Graph(const Stream& stream, Work work) : stream_(stream.handle) {
    cudaGraph_t graph = nullptr;
    require_success(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    work();
    require_success(cudaStreamEndCapture(stream_, &graph));
    require_success(cudaGraphInstantiateWithFlags(&executable_, graph, 0));
    require_success(cudaGraphDestroy(graph));
  }
  ~Graph() { cudaGraphExecDestroy(executable_); }

  void replay() const { require_success(cudaGraphLaunch(executable_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace test
