// One training step. It is compiled several times, each with other flags and another TBE_TEST_VARIANT.
#include <cstdint>
#include <tbe/tbe.hpp>
#include <vector>

#include "mixed_flags.hpp"

Outcome TBE_TEST_VARIANT() {
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Mean> bags(tbe::Layout({{"table", 10, 21}}),
                                                                               {0.5F});
  const std::vector<std::int32_t> indices{3, 4};
  const std::vector<std::int64_t> offsets{0, 2};
  std::vector<float> values(21, 8);
  bags.backward({indices, offsets}, values);
  bags.forward({indices, offsets}, values);

  Outcome outcome{values[20], bags.device().threads(), 1, true};
#ifdef _OPENMP
  outcome.expected_threads = omp_get_max_threads();
#endif
#ifdef __cpp_exceptions
  try {
    bags.forward({indices, {}}, values);
    outcome.errors_work = false;
  } catch (const tbe::Error&) {
  }
#else
  outcome.errors_work = !bags.try_forward({indices, {}}, values).ok();
#endif
  return outcome;
}
