#include <cstdio>

namespace tbe {
float after_one_step();
}
// A second copy, which .ci/packages has changed to step uphill.
namespace patched {
float after_one_step();
}

int main() {
  std::printf("%g", static_cast<double>(tbe::after_one_step()));
#ifdef WITH_PATCHED_COPY
  std::printf(" %g", static_cast<double>(patched::after_one_step()));
#endif
  std::printf("\n");
}
