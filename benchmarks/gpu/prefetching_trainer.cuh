// A trainer of cached tables that prefetches each batch while the one before it is trained on.
#pragma once

#include <tbe/cuda.cuh>

#include "../typed_trainer.hpp"
#include "card.hpp"

namespace bench {

/// It expects the batches in turn. A batch out of turn is prefetched when it comes, and gains nothing.
template <class Optimizer, class Pooling>
class PrefetchingTrainer final : public TypedTrainer<std::int64_t, float, float, Optimizer, tbe::Cuda, Pooling> {
 public:
  explicit PrefetchingTrainer(const Setup& setup) : PrefetchingTrainer::TypedTrainer(setup, tbe::Cuda()) {
    int highest = 0;
    cudaDeviceGetStreamPriorityRange(nullptr, &highest);
    cudaStreamCreateWithPriority(&side_, cudaStreamNonBlocking, highest);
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
    this->bags_.forward(plans_[batch % 2], this->part_for(batch, this->output_));
  }
  void backward(int batch) override { this->bags_.backward(plans_[batch % 2], this->part_for(batch, this->gradient_)); }

  void synchronize() override {
    order(side_, nullptr);
    this->bags_.synchronize();
  }

 private:
  void prefetch(int batch) {
    order(nullptr, side_);
    this->bags_.prefetch(this->views_[batch], plans_[batch % 2], tbe::Cuda(side_));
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
