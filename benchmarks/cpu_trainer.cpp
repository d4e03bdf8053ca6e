#include <map>

#include "typed_trainer.hpp"

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) {
  const std::map<std::string, tbe::Isa> sets{
      {"portable", tbe::Isa::portable}, {"avx2", tbe::Isa::avx2}, {"best", tbe::Isa::avx512}};
  return make_trainer_on(setup, tbe::Cpu(setup.threads).limited_to(sets.at(setup.isa)));
}
