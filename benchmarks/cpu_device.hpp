#pragma once

#include <map>
#include <string>
#include <tbe/tbe.hpp>

#include "trainer.hpp"

namespace bench {

inline tbe::Cpu cpu_for(const Setup& setup) {
  const std::map<std::string, tbe::Isa> sets{
      {"portable", tbe::Isa::portable}, {"avx2", tbe::Isa::avx2}, {"best", tbe::Isa::avx512}};
  return tbe::Cpu(setup.threads, setup.parallel_for).limited_to(sets.at(setup.isa));
}

}  // namespace bench
