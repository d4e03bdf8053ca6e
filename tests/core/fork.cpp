// A process that forks its workers after it has used threads.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <numeric>
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"

namespace test::forking {

TEST_CASE("a forked worker's large lookup finishes, with the same output") {
  constexpr int samples = 20000;
  tbe::EmbeddingBags<std::int32_t> bags(tbe::Layout({{"t", samples, 64}}), {}, tbe::Cpu(2));
  bags.initialize(tbe::Uniform{-1, 1});
  std::vector<std::int32_t> counting(samples + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const tbe::Batch<std::int32_t> batch{{counting.data(), samples}, counting};
  std::vector<float> expected(bags.output_shape(batch).size());
  std::vector<float> output(expected.size());
  bags.forward(batch, expected);

  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    ::alarm(60);
    ::_exit(bags.try_forward(batch, output).ok() && output == expected ? 0 : 1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
}

}  // namespace test::forking
