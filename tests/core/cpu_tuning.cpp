// A tuning that names its instruction sets and its widths.
#include <numeric>
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"

namespace {

template <tbe::Isa... sets>
struct OnlyWidth24On : tbe::CpuTuning {
  using isas = tbe::Isas<sets...>;
  using widths = tbe::Widths<24>;
  static constexpr bool only_named_widths = true;
};

/// Trains row 1 of tables of the named width, of less than a vector and of several, and checks every column.
template <class Device>
void require_a_step(const Device& device) {
  const tbe::Layout layout({{"named", 3, 24}, {"narrow", 3, 3}, {"wide", 3, 70}});
  tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, Device> bags(layout, tbe::Sgd{1}, device);
  const std::vector<int> ids{1, 1, 1};
  const std::vector<int> offsets{0, 1, 2, 3};
  std::vector<float> gradient(24 + 3 + 70);
  std::iota(gradient.begin(), gradient.end(), 1.0F);
  std::vector<float> output(gradient.size());
  bags.backward({ids, offsets}, gradient);
  bags.forward({ids, offsets}, output);
  for (std::size_t column = 0; column < output.size(); ++column) REQUIRE(output[column] == -gradient[column]);
}

TEST_CASE("a tuning that names one instruction set runs on it, or says that the processor lacks it") {
  const tbe::BasicCpu<OnlyWidth24On<tbe::Isa::avx512>> device;
  const tbe::Isa best = tbe::Cpu().isa();
#ifdef __x86_64__
  if (best != tbe::Isa::avx512) {
    REQUIRE_THROWS_WITH(require_a_step(device),
                        "tbe: this processor has none of the instruction sets that the tuning names");
    return;
  }
  REQUIRE(device.limited_to(tbe::Isa::portable).isa() == best);
#else
  REQUIRE(best < tbe::Isa::avx2);
  REQUIRE(device.isa() == tbe::Isa::portable);
#endif
  require_a_step(device);
}

TEST_CASE("a tuning that names only the portable kernels uses those") {
  const tbe::BasicCpu<OnlyWidth24On<tbe::Isa::portable>> device;
  REQUIRE(device.isa() == tbe::Isa::portable);
  require_a_step(device);
}

struct WithoutKeys : OnlyWidth24On<tbe::Isa::portable> {
  static constexpr bool keys = false;
};

}  // namespace

TEST_CASE("a tuning without keys trains plain tables, and refuses keyed ones") {
  using Device = tbe::BasicCpu<WithoutKeys>;
  require_a_step(Device());
  tbe::Table table{"keyed", 3, 24};
  table.keys = tbe::Keys{};
  REQUIRE_THROWS_WITH((tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, Device>(tbe::Layout({table}))),
                      "tbe: the layout has keys, which this device's tuning leaves out");
}
