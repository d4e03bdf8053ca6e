#include "device.hpp"

#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "../support/model.hpp"

namespace test {

tbe::Isa isa_under_test() {
  static const std::map<std::string, tbe::Isa> names{{"portable", tbe::Isa::portable},
                                                     {"neon", tbe::Isa::neon},
                                                     {"avx2", tbe::Isa::avx2},
                                                     {"avx512", tbe::Isa::avx512}};
  static const char* const name = std::getenv("TBE_TEST_ISA");
  static const tbe::Isa isa = name == nullptr ? tbe::Cpu().isa() : names.at(name);
  return isa;
}

void thread_per_task(int count, tbe::Task task) {
  std::vector<std::thread> threads;
  for (int index = count - 1; index >= 0; --index) threads.emplace_back(task, index);
  for (std::thread& thread : threads) thread.join();
}

std::string why_unavailable() {
  return make_device().isa() == isa_under_test() ? "" : "this processor lacks the instruction set";
}

}  // namespace test
