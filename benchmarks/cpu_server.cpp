#include "cpu_device.hpp"
#include "typed_server.hpp"

std::unique_ptr<bench::Trainer> bench::make_server(const Setup& setup) {
  return std::make_unique<TypedServer<tbe::Cpu>>(setup, cpu_for(setup));
}
