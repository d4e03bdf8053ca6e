// Each feature's pooling in checkpoints.
#include "support.hpp"

namespace test::saved_poolings {

using Poolings = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>;
using Mixed = tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::Adam, Poolings, Device>;

inline Mixed saved_model() {
  Mixed bags(two_tables());
  bags.initialize(tbe::Uniform{-1, 1});
  bags.set_pooling(0, tbe::Max{true});
  bags.set_pooling(1, tbe::Sequence{5});
  tbe::save(bags, "mixed");
  return bags;
}

TEST_CASE("A load gives the saved poolings to the features that have none chosen") {
  const ScratchFolder folder;
  const Mixed saved = saved_model();
  REQUIRE(tbe::inspect("mixed").layout.fingerprint() == saved.layout().fingerprint());

  Mixed resumed(two_tables());
  REQUIRE(resumed.layout().total_dim() == 4 + 7 + 7);
  tbe::load(resumed, "mixed");
  CHECK(resumed.layout().total_dim() == 4 + 5 * 7 + 7);
  tbe::save(resumed, "again");
  CHECK(read_file("again") == read_file("mixed"));

  // The order of the types is no part of a file.
  tbe::QuantizedBags<std::int32_t, tbe::PerFeature<tbe::Sequence, tbe::Max, tbe::Sum>, Device> server(two_tables(),
                                                                                                      served_formats());
  tbe::load(server, "mixed");
  CHECK(server.layout().fingerprint() == saved.layout().fingerprint());
}

TEST_CASE("A load refuses a pooling that differs from the chosen one, or that the owner lacks") {
  const ScratchFolder folder;
  const Mixed saved = saved_model();
  Mixed changed(two_tables());
  changed.set_pooling(1, tbe::Sequence{6});
  const std::uint64_t before = changed.layout().fingerprint();
  check_refused(tbe::try_load(changed, "mixed"),
                "feature 1, which reads table \"item\" (id 1), is pooled by sequence of max_length 6, but was saved "
                "with sequence of max_length 5; LoadOptions::allow_other_settings");
  CHECK(changed.layout().fingerprint() == before);
  CHECK(rows_of(changed, 0) != rows_of(saved, 0));

  tbe::load(changed, "mixed", {true});
  CHECK(changed.layout().fingerprint() == before);
  tbe::load(changed, "mixed", {false, true});
  CHECK(changed.layout().columns_of(1) == 6 * 7);
  CHECK(rows_of(changed, 0) == rows_of(saved, 0));

  check_load_refused(Trainer(two_tables()), {"mixed"}, "is pooled by sum, but was saved with max");
  CHECK_THROWS_WITH(Trainer(tbe::inspect("mixed").layout),
                    "tbe: the layout gives feature 0 a pooling that is not among these types");
}

TEST_CASE("Poolings follow their tables into a model with other features") {
  const ScratchFolder folder;
  saved_model();
  // The item table's two features keep their order. The user table has gained one, so neither can be matched.
  Mixed other(tbe::Layout(two_tables().tables(), {1, 0, 0, 1}));
  tbe::load(other, "mixed");
  const tbe::Layout expected =
      tbe::with_pooling<Poolings>(tbe::Layout(two_tables().tables(), {1, 0, 0, 1}), 0, tbe::Sequence{5});
  CHECK(other.layout().fingerprint() == expected.fingerprint());
}

}  // namespace test::saved_poolings
