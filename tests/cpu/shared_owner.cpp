// Const calls on one owner at the same time. `.ci/run` also runs this file under ThreadSanitizer.
#include <future>

#include "../backend/mirror.hpp"
#include "../support/trial.hpp"

namespace test::shared_owner {

using Bags = tbe::EmbeddingBags<std::int32_t>;

struct Shared {
  explicit Shared(int samples) : bags(layout(), {}, options(), make_device()), input(batch(samples)) {
    bags.initialize({-1, 1});
    gradient = Random().values(bags.output_shape(input.batch).size());
    bags.backward(input.batch, gradient);
    bags.prefetch(input.batch, prefetched);
  }

  static tbe::Layout layout() {
    std::vector<tbe::Table> tables{{"plain", 4000, 64}, {"keyed", 4000, 64}};
    tables[1].keys = tbe::Keys{};
    return tbe::Layout(tables);
  }
  static tbe::TrainingOptions options() { return {tbe::Bounds::skip, 0, {}, true}; }

  /// A variable batch with one bad id, so that lookups use the owner's map and write its count of skipped ids.
  static Input batch(int samples) {
    Input input = Random().batch(layout(), {samples, 4, true});
    input.sizes = {samples, samples};
    input.ranks = 1;
    input.indices[0] = 4000;
    return input;
  }

  /// Makes every const call once, and returns what they gave.
  Floats const_calls(const tbe::Cpu& device) const {
    Floats all;
    const auto keep = [&](std::size_t count, const auto& call) {
      Floats values(count);
      call(values);
      all.insert(all.end(), values.begin(), values.end());
    };
    const tbe::Batch<int>& ids = input.batch;
    tbe::PlanBuffer plan;
    bags.reserve({100, 10, 2}, plan, device);
    bags.plan(ids, plan, device);
    keep(bags.output_shape(ids).size(), [&](Floats& out) { bags.forward(ids, out, device); });
    keep(gradient.size(), [&](Floats& out) { bags.forward(ids, out, plan, device); });
    keep(gradient.size(), [&](Floats& out) { bags.forward(prefetched, out, device); });
    keep(ids.indices.size(), [&](Floats& out) { bags.weight_gradient(ids, gradient, out, device); });
    keep(128, [&](Floats& out) { bags.read_rows(0, 5, out, device); });
    tbe::ChangedRows changed;
    bags.changed_rows(changed, device);
    keep(changed.value_count(), [&](Floats& out) {
      bags.gather_rows(changed.ids(), out, device);
      tbe::UpdateBuffer update;
      bags.prepare_update(changed.ids(), out, update, {}, device);
    });
    bags.poll(device);
    bags.synchronize(device);
    for (const bool holds :
         {bags.step_record(device).step == 1, bags.skipped_ids(device).forward > 0, bags.key_counts(1).held > 0,
          bags.keys(1, device).size() == 4000, bags.workspace_bytes() > 0, bags.table_bytes() > 0, bags.version() == 0})
      all.push_back(holds ? 1 : 0);
    return all;
  }

  Bags bags;
  MirroredBatch<int> input;
  Floats gradient;
  tbe::PlanBuffer prefetched;
};

TEST_CASE("threads make every const call on one owner at once", "[threads]") {
  const Shared shared(40);
  const Shared alone(40);
  const Floats expected = alone.const_calls(make_device());
  const auto agrees = [&] {
    return shared.const_calls(make_device()) == expected && shared.const_calls(make_device()) == expected;
  };
  std::future<bool> others[] = {std::async(std::launch::async, agrees), std::async(std::launch::async, agrees)};
  REQUIRE(agrees());
  for (std::future<bool>& other : others) REQUIRE(other.get());
}

TEST_CASE("a pool may run any const call while another waits in its parallel_for", "[threads]") {
  const Shared shared(1000);
  const Floats expected = shared.const_calls(make_device());
  int stolen = 0;
  bool same = true;
  // If the first call held a lock here, the others would wait for it for ever.
  const tbe::Cpu pool(2, [&](int count, tbe::Task task) {
    task(0);
    ++stolen;
    same = same && shared.const_calls(make_device()) == expected;
    for (int index = 1; index < count; ++index) task(index);
  });
  require_same_bits(shared.const_calls(pool.limited_to(isa_under_test())), expected);
  REQUIRE(same);
  REQUIRE(stolen >= 5);
}

}  // namespace test::shared_owner
