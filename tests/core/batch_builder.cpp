// Names in a layout, and batches that are built from samples.
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"

namespace test::batch_builder {
namespace {

using Ids = std::vector<std::int64_t>;
using Weights = std::vector<float>;
using Poolings = tbe::PerFeature<tbe::Sum, tbe::Sequence>;

tbe::Layout unnamed() { return {{{"user", 9, 2}, {"item", 9, 2}}, {0, 1, 1}}; }

Ids ids_of(const tbe::Batch<std::int64_t>& batch) { return {batch.indices.begin(), batch.indices.end()}; }

Ids offsets_of(const tbe::Batch<std::int64_t>& batch) {
  Ids offsets;
  for (std::int64_t bag = 0; bag < static_cast<std::int64_t>(batch.offsets.size()); ++bag)
    offsets.push_back(batch.offsets[bag]);
  return offsets;
}

}  // namespace

TEST_CASE("tables and features are found by a name that only one has") {
  CHECK(unnamed().find_table("item") == 1);
  CHECK(unnamed().find_table("items") == -1);
  CHECK(unnamed().find_feature("user") == 0);
  CHECK(unnamed().find_feature("item") == -1);
  const tbe::Layout named = tbe::with_feature_names(unnamed(), {"", "candidate", "history"});
  CHECK(named.feature_name(0) == "user");
  CHECK(named.fingerprint() == unnamed().fingerprint());
  CHECK(tbe::with_pooling<Poolings>(named, 2, tbe::Sequence{2}).find_feature("history") == 2);
  CHECK_THAT(tbe::with_feature_names(named, {"one"}).status().message(),
             ContainsSubstring("3 features, but there are 1"));
}

TEST_CASE("a builder orders samples by feature, and fills in missing bags and weights") {
  tbe::BatchBuilder<std::int64_t> builder(unnamed());
  const Ids history{5, 6, 7};
  const Weights weights{2, 3, 4};
  for (const bool is_weighted : {true, false}) {
    builder.clear();
    builder.add(1, 8);
    builder.add(0, 1);
    builder.end_sample();
    builder.add(1, history, is_weighted ? weights : tbe::Span<const float>());
    builder.add(2, history);
    builder.end_sample();
    const tbe::Batch<std::int64_t> batch = builder.batch();
    CHECK(ids_of(batch) == Ids{1, 8, 5, 6, 7, 5, 6, 7});
    CHECK(offsets_of(batch) == Ids{0, 1, 1, 2, 5, 5, 8});
    CHECK(Weights(batch.weights.begin(), batch.weights.end()) ==
          (is_weighted ? Weights{1, 1, 2, 3, 4, 1, 1, 1} : Weights{}));
    CHECK(!batch.batch_sizes.given());
  }
}

TEST_CASE("a builder makes variable batches, keeps the end of a long sequence, and refuses what is no batch") {
  const tbe::Layout layout = tbe::with_pooling<Poolings>(unnamed(), 2, tbe::Sequence{2});
  const bool keeps_last = GENERATE(true, false);
  tbe::BatchBuilder<std::int64_t> builder(layout, keeps_last);
  const Ids history{5, 6, 7};
  const Weights weights{2, 3};
  builder.add(2, history);
  for (const int candidate : {3, 4}) builder.add(1, candidate);
  CHECK_THROWS_WITH(builder.add(-1, 0), ContainsSubstring("there is no feature -1"));
  CHECK_THROWS_WITH(builder.add(0, history, weights), ContainsSubstring("3 ids, but 2 weights"));
  CHECK_THROWS_WITH(builder.end_sample(), ContainsSubstring("feature 1 has 2 bags"));
  CHECK_THROWS_WITH(builder.batch(), ContainsSubstring("feature 1 has 2 bags"));
  const tbe::Batch<std::int64_t> batch = builder.variable_batch();
  CHECK(ids_of(batch) == (keeps_last ? Ids{3, 4, 6, 7} : Ids{3, 4, 5, 6, 7}));
  CHECK(Ids(batch.batch_sizes.sizes.begin(), batch.batch_sizes.sizes.end()) == Ids{0, 2, 1});
}

}  // namespace test::batch_builder
