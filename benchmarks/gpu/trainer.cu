#include <tbe/cuda.cuh>

#include "../keyed_trainer.hpp"
#include "../typed_trainer.hpp"
#include "card.hpp"
#include "prefetching_trainer.cuh"

namespace bench {
namespace {

template <class Pooling>
using AdagradTrainer = TypedTrainer<std::int64_t, float, float, tbe::RowwiseAdagrad, tbe::Cuda, Pooling>;

/// Its forward also plans the backward, on a second stream.
class OverlappingTrainer final : public AdagradTrainer<tbe::Sum> {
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

}  // namespace

std::unique_ptr<Trainer> make_trainer(const Setup& setup) {
  if (setup.variant == "sequence") return std::make_unique<AdagradTrainer<tbe::Sequence>>(setup, tbe::Cuda());
  if (setup.variant == "overlap") return std::make_unique<OverlappingTrainer>(setup);
  if (setup.variant == "prefetch") return std::make_unique<PrefetchingTrainer>(setup);
  if (setup.keyed()) return std::make_unique<KeyedTrainer<tbe::Cuda>>(setup, tbe::Cuda());
  return make_trainer_on(setup, tbe::Cuda());
}

}  // namespace bench
