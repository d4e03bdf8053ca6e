#include "device.hpp"

namespace example {

template <class Call>
tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Call& call) const {
  return tbe::Cpu::run(layout, call);
}

template tbe::Status CompiledCpu::run(const tbe::Layout&,
                                      const tbe::calls::Forward<int, float, float, tbe::Sum>&) const;
template tbe::Status CompiledCpu::run(const tbe::Layout&, const tbe::calls::Plan<int, tbe::Sum>&) const;
template tbe::Status CompiledCpu::run(const tbe::Layout&, const tbe::calls::Backward<float, float, tbe::Sgd>&) const;

}  // namespace example
