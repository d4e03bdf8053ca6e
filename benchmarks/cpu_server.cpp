#include "cpu_device.hpp"
#include "typed_server.hpp"

std::unique_ptr<bench::Trainer> bench::make_server(const Setup& setup) {
  if (setup.has("sequence"))
    return std::make_unique<TypedServer<tbe::Cpu, std::int64_t, 1, tbe::Sequence>>(setup, cpu_for(setup));
  return std::make_unique<TypedServer<tbe::Cpu>>(setup, cpu_for(setup));
}
