#include "suite.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  bench::Suite suite;
  for (const std::string& workload : bench::standard_workloads) suite.add({workload});
  suite.add({"tiny"});
  suite.add({"default", "sgd"});
  suite.add({"skewed", "adagrad", 2});
  benchmark::RunSpecifiedBenchmarks();
}
