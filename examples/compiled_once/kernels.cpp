#include "device.hpp"

namespace example {

tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Forward& call) const {
  return tbe::Cpu::run(layout, call);
}

tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Plan& call) const { return tbe::Cpu::run(layout, call); }

tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Backward& call) const {
  return tbe::Cpu::run(layout, call);
}

}  // namespace example
