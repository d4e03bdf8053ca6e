// Files built with different flags must link, agree, and each keep its own threads and errors.
#include <cstdio>
#include <vector>

#include "mixed_flags.hpp"

int main() {
  int failures = 0;
  std::vector<Outcome> outcomes{native(), bare(), plain()};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) outcomes.push_back(haswell());
#endif
#ifdef TBE_TEST_HAS_NVCC
  outcomes.push_back(nvcc());
#endif
  for (const Outcome& outcome : outcomes) {
    std::printf("output %g, %d of %d threads\n", static_cast<double>(outcome.output), outcome.threads,
                outcome.expected_threads);
    if (outcome.output != -0.5F || outcome.threads != outcome.expected_threads || !outcome.errors_work) ++failures;
  }
  return failures;
}
