#include "admission.hpp"

namespace test::admission {

Trace trace_on_cpu(std::uint64_t seed) { return History<tbe::Cpu>(seed).run(); }

}  // namespace test::admission
