// The benchmarks on a GPU, each also as a share of the card's copy bandwidth.
#include <cstdio>
#include <exception>

#include "../suite.hpp"
#include "card.hpp"

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  const double rate = bench::copy_rate();
  std::printf("%s copies at %.0f GB/s, reads and writes together\n", bench::card_name().c_str(), rate / 1e9);
  bench::Suite suite(rate);
  suite.add_standard_cases();
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
