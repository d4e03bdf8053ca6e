// The main of every test program. It exits with 77, which CTest reads as skipped, if the device is not there.
#define CATCH_CONFIG_RUNNER
#include <cstdio>

#include "catch.hpp"
#include "model.hpp"

int main(int argc, char** argv) {
  if (const std::string reason = test::why_unavailable(); !reason.empty()) {
    std::printf("skipped: %s\n", reason.c_str());
    return 77;
  }
  return Catch::Session().run(argc, argv);
}
