#include <tbe/cuda.cuh>

#include "../feature_trainers.hpp"
#include "../keyed_trainer.hpp"
#include "card.hpp"
#include "prefetching_trainer.cuh"

namespace bench {
namespace {

/// Its forward also plans the backward, on a second stream.
class OverlappingTrainer final : public PlainTrainer<tbe::Cuda> {
 public:
  explicit OverlappingTrainer(const Setup& setup) : TypedTrainer(setup, tbe::Cuda().with_side_stream(side_stream())) {}

  void forward(int batch) override { bags_.forward(views_[batch], output_.span, plan_); }
  void backward(int /*batch*/) override { bags_.backward(plan_, gradient_.span); }

 private:
  /// One for the whole process.
  static cudaStream_t side_stream() {
    static cudaStream_t stream = nullptr;
    if (stream == nullptr && cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess)
      check_last_call();
    return stream;
  }

  tbe::PlanBuffer plan_;
};

template <class Pooling, class Optimizer>
std::unique_ptr<Trainer> make_with(const Setup& setup) {
  if (setup.has("prefetch")) return std::make_unique<PrefetchingTrainer<Optimizer, Pooling>>(setup);
  if (setup.keyed()) return std::make_unique<KeyedTrainer<tbe::Cuda, Optimizer, Pooling>>(setup, tbe::Cuda());
  return std::make_unique<TypedTrainer<std::int64_t, float, float, Optimizer, tbe::Cuda, Pooling>>(setup, tbe::Cuda());
}

}  // namespace

std::unique_ptr<Trainer> make_trainer(const Setup& setup) {
  if (setup.has("sequence")) {
    if (setup.has("sgd")) return make_with<tbe::Sequence, tbe::Sgd>(setup);
    if (setup.has("adam")) return make_with<tbe::Sequence, tbe::Adam>(setup);
    return make_with<tbe::Sequence, tbe::RowwiseAdagrad>(setup);
  }
  if (setup.has("overlap")) return std::make_unique<OverlappingTrainer>(setup);
  if (setup.has("clipped")) return std::make_unique<ClippingTrainer<tbe::Cuda>>(setup, tbe::Cuda());
  if (setup.has("prefetch") || setup.keyed()) return make_with<tbe::Sum, tbe::RowwiseAdagrad>(setup);
  return make_trainer_on(setup, tbe::Cuda());
}

}  // namespace bench
