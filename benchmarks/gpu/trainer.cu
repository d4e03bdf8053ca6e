#include <tbe/cuda.cuh>

#include "../typed_trainer.hpp"

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) { return make_trainer_on(setup, tbe::Cuda()); }
