#include "suite.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  bench::Suite suite;
  suite.add_standard_cases();
  suite.add({"skewed", "adagrad", 2});
  benchmark::RunSpecifiedBenchmarks();
}
