#include "cpu_device.hpp"
#include "typed_trainer.hpp"

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) {
  return make_trainer_on(setup, cpu_for(setup));
}
