// A device whose kernels are compiled in one file, kernels.cpp. Other files compile only the argument checks.
#pragma once

#include <tbe/tbe.hpp>

namespace example {

struct CompiledCpu : tbe::Cpu {
  /// Only declared here, so a call that kernels.cpp does not list is a link error.
  template <class Call>
  tbe::Status run(const tbe::Layout& layout, const Call& call) const;
};

}  // namespace example
