// A trainer of cached tables that prefetches each batch while the one before it is trained on.
#pragma once

#include <tbe/cuda.cuh>

#include "../typed_trainer.hpp"
#include "card.hpp"

namespace bench {

/// It expects the batches in turn. A batch out of turn is prefetched when it comes, and gains nothing.
class PrefetchingTrainer final : public TypedTrainer<std::int64_t, float, float, tbe::RowwiseAdagrad, tbe::Cuda> {
 public:
  explicit PrefetchingTrainer(const Setup& setup) : TypedTrainer(setup, tbe::Cuda()) {
    cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    check_last_call();
  }
  PrefetchingTrainer(const PrefetchingTrainer&) = delete;
  PrefetchingTrainer& operator=(const PrefetchingTrainer&) = delete;
  ~PrefetchingTrainer() override {
    cudaDeviceSynchronize();
    cudaEventDestroy(event_);
    cudaStreamDestroy(side_);
  }

  void forward(int batch) override {
    if (batch != prefetched_) prefetch(batch);
    order(side_, nullptr);
    prefetch((batch + 1) % batch_count);
    bags_.forward(plans_[batch % 2], output_.span);
  }
  void backward(int batch) override { bags_.backward(plans_[batch % 2], gradient_.span); }

  void synchronize() override {
    order(side_, nullptr);
    bags_.synchronize();
  }

 private:
  void prefetch(int batch) {
    order(nullptr, side_);
    bags_.prefetch(views_[batch], plans_[batch % 2], tbe::Cuda(side_));
    prefetched_ = batch;
  }

  /// What `second` is given next waits for what `first` has been given so far.
  void order(cudaStream_t first, cudaStream_t second) {
    cudaEventRecord(event_, first);
    cudaStreamWaitEvent(second, event_);
    check_last_call();
  }

  cudaStream_t side_ = nullptr;
  cudaEvent_t event_ = nullptr;
  tbe::PlanBuffer plans_[2];
  int prefetched_ = -1;
};

}  // namespace bench
