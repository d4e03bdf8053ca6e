// An optimizer of a user's, with both hooks.
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"

namespace test::hooks {

/// A row's weights are the largest count that its last step knew of, and lookups divide them by 1 more than its own.
struct Hooked {
  static constexpr int counter_slot = 0;
  static constexpr int share_slot = 0;

  float lr = 1;
  float largest = 0;

  static auto state() { return tbe::State{tbe::PerRow{"count"}}; }
  static int counter_period() { return 2; }
  TBE_HOST_DEVICE void prepare(const tbe::Step& /*step*/, const tbe::StepRecord& record) {
    largest = record.max_counter;
  }
  TBE_HOST_DEVICE static float share_left(const tbe::Step& /*step*/, float count) { return 1 / (1 + count); }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& /*step*/, Row& weights, Row& /*gradient*/, float& count) const {
    count += 1;
    tbe::for_each([&](auto& weight) { weight = weight * 0.0F + largest; }, weights);
  }
};

TEST_CASE("a user's optimizer gets the largest counter, and scales what lookups see") {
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
  REQUIRE(values == std::vector<float>{2.0F / 4, 4.0F / 2});
}

}  // namespace test::hooks
