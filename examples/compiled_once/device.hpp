// A device whose lookup and update kernels are compiled in one file, kernels.cpp.
#pragma once

#include <tbe/tbe.hpp>

namespace example {

struct CompiledCpu : tbe::Cpu {
  using Forward = tbe::calls::Forward<int, float, float, tbe::Sum>;
  using Plan = tbe::calls::Plan<int, tbe::Sum>;
  using Backward = tbe::calls::Backward<float, float, tbe::Sgd>;

  tbe::Status run(const tbe::Layout& layout, const Forward& call) const;
  tbe::Status run(const tbe::Layout& layout, const Plan& call) const;
  tbe::Status run(const tbe::Layout& layout, const Backward& call) const;

  // Every other call is compiled in the file that makes it. Without this line, the three above would hide them.
  using tbe::Cpu::run;
};

}  // namespace example
