// Checkpoints with batches in flight, one case at a time.
#include "../support/trial.hpp"
#include "scratch_file.hpp"
#include "trainer.hpp"

namespace test::combinations::resuming {

/// One keyed table of width 1, and a run whose batches are one bag each.
struct Run {
  std::int64_t capacity;
  tbe::Keys keys;
  std::vector<Ints> batches;
  std::size_t ahead;
  bool has_spare_buffer = false;  // Used once before the run, and then cleared.

  std::unique_ptr<Trainer> start() const {
    Design design;
    design.owner = Owner::int32_summed;
    design.tables.push_back({{"keyed", capacity, 1}, trained_by("rowwise_adagrad"), {}});
    design.table(0).shape.keys = keys;
    design.features.emplace_back();
    return make_trainer(design);
  }

  Source source(std::size_t batch) const {
    return {Input(batches[batch], {0, static_cast<std::int64_t>(batches[batch].size())}), batch % (ahead + 1)};
  }

  /// Takes the steps from `first` up to `end`. An owner that `is_new` has no batch in flight.
  void train(Trainer& owner, std::size_t first, std::size_t end, bool is_new) const {
    std::size_t next = is_new ? first : first + ahead;
    for (std::size_t batch = first; batch < end; ++batch) {
      for (; next <= batch + ahead && next < batches.size(); ++next) require_ok(owner.prefetch(source(next)));
      require_ok(owner.backward(source(batch), {1}));
    }
  }

  /// Saves after some steps, and returns the keys that the whole run and the resumed one both end with.
  Ints keys_after_resuming(std::size_t steps) const {
    const ScratchFile file;
    const std::unique_ptr<Trainer> whole = start();
    if (has_spare_buffer) {
      require_ok(whole->prefetch({source(0).input, ahead + 1}));
      whole->clear_plan(ahead + 1);
    }
    train(*whole, 0, steps, true);
    whole->save(file.path());
    train(*whole, steps, batches.size(), false);
    const std::unique_ptr<Trainer> resumed = start();
    resumed->load(file.path());
    train(*resumed, steps, batches.size(), true);

    const TableContents expected = whole->contents().tables[0];
    REQUIRE(resumed->contents().tables[0].rows == expected.rows);
    Ints held;
    for (const auto& [key, row] : expected.rows) held.push_back(key);
    return held;
  }
};

tbe::Keys admitted_after(int steps) {
  tbe::Keys settings;
  settings.admit_after = steps;
  return settings;
}

TEST_CASE("a batch that was in flight at a save is not counted again after the load") {
  const Run run{4, admitted_after(2), {{1, 2}, {1, 2}, {1, 2}, {7, 8}, {5, 6}, {1, 2}}, 1};
  REQUIRE(run.keys_after_resuming(3) == Ints{1, 2});
}

TEST_CASE("a batch that is prefetched again does not train a key that a later batch in flight admitted") {
  const Run run{4, admitted_after(2), {{1}, {1}, {1}, {7}, {7}, {1}}, 2};
  REQUIRE(run.keys_after_resuming(3) == Ints{1, 7});
}

TEST_CASE("a batch that was in flight at a save is pinned again, and the one before it is released in its turn") {
  const bool has_spare_buffer = GENERATE(false, true);
  const Run run{2, admitted_after(1), {{1}, {2}, {3}, {4}, {5, 6}}, 1, has_spare_buffer};
  REQUIRE(run.keys_after_resuming(3) == Ints{4, 5});
}

}  // namespace test::combinations::resuming
