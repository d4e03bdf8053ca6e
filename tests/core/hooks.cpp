// An optimizer of a user's, with both hooks.
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"

namespace test::hooks {

/// A row's weights are the largest count that its last step knew of, and halve in each step that it misses.
struct Hooked {
  static constexpr int counter_slot = 0;
  static constexpr int decay_slot = 1;
  static constexpr float weight_decay = 0.5F;
  static constexpr float lower_bound = 0;
  static constexpr std::int64_t start_iter = 0;

  float lr = 1;
  float largest = 0;

  static auto state() { return tbe::State{tbe::PerRow{"count"}, tbe::PerRow{"mark"}}; }
  static int counter_period() { return 2; }
  TBE_HOST_DEVICE void prepare(const tbe::Step& /*step*/, const tbe::StepRecord& record) {
    largest = record.max_counter;
  }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& /*step*/, Row& weights, Row& /*gradient*/, float& count,
                                  float& /*mark*/) const {
    count += 1;
    tbe::for_each([&](auto& weight) { weight = weight * 0.0F + largest; }, weights);
  }
};

TEST_CASE("a user's optimizer gets the largest counter, and global decay") {
  tbe::EmbeddingBags<int, float, Hooked> bags(tbe::Layout({{"t", 2, 1}}));
  const std::vector<int> offsets{0, 1};
  std::vector<float> values{1};
  for (const int id : {0, 0, 0, 1}) {
    const std::vector<int> ids{id};
    bags.backward({ids, offsets}, values);
  }
  const std::vector<int> ids{0, 1};
  const std::vector<int> singles{0, 1, 2};
  values.resize(2);
  bags.forward({ids, singles}, values);
  // The second step found a largest count of 1, and the fourth one of 3.
  REQUIRE(std::abs(values[0] - 2.0F / 2) < 1e-6F);
  REQUIRE(values[1] == 4);
}

}  // namespace test::hooks
