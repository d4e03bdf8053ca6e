#include "cpu_device.hpp"
#include "keyed_trainer.hpp"
#include "typed_trainer.hpp"

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) {
  if (setup.keyed()) return std::make_unique<KeyedTrainer<tbe::Cpu>>(setup, cpu_for(setup));
  return make_trainer_on(setup, cpu_for(setup));
}
