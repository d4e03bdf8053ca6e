#include <tbe/cuda.cuh>

#include "../typed_trainer.hpp"

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) {
  using Unpooled = TypedTrainer<std::int64_t, float, float, tbe::RowwiseAdagrad, tbe::Cuda, tbe::Sequence>;
  if (setup.variant == "sequence") return std::make_unique<Unpooled>(setup, tbe::Cuda());
  return make_trainer_on(setup, tbe::Cuda());
}
