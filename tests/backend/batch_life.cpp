// The life of a batch on keyed tables, one rule at a time. tests/combinations draws the same rules together.
#include <atomic>
#include <future>
#include <limits>
#include <numeric>
#include <thread>

#include "keyed_tables.hpp"
#include "loader.hpp"
#include "poolings.hpp"

namespace test::batch_life {

using Bags = tbe::EmbeddingBags<std::int64_t, float, tbe::Sgd, tbe::Sum, Device>;
using MixedBags = tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, Mixed, Device>;
using MixedBatch = MirroredBatch<std::int32_t>;
using CountingBags = tbe::EmbeddingBags<std::int64_t, float, tbe::CounterAdagrad, tbe::Sum, Device>;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// New rows start at `initial`.
tbe::Keys keys_with(int admit_after, float initial = 3) { return {tbe::Uniform{initial, initial}, admit_after}; }

/// One table of width 1, and a rate of 1.
Bags owner_of(std::int64_t capacity, const tbe::Keys& keys) {
  return Bags(tbe::Layout({keyed_table(capacity, 1, keys)}), tbe::Sgd{1}, make_device());
}

/// The same, with one pooling. Its first step on a row moves it by 1.
template <class Policy>
MixedBags pooled_owner(std::int64_t capacity, const tbe::Keys& keys, const Policy& pooling) {
  MixedBags bags(tbe::Layout({keyed_table(capacity, 1, keys)}), tbe::RowwiseAdagrad{1, 0x1p-60F}, make_device());
  bags.set_pooling(0, pooling);
  return bags;
}

tbe::CounterAdagrad counting_in_every_step() {
  tbe::CounterAdagrad optimizer;
  optimizer.learning_rate_mode = tbe::CounterRate::tail_increase;
  optimizer.max_counter_update_freq = 1;
  return optimizer;
}

Input one_bag(const Ints& ids) { return {ids, {0, static_cast<std::int64_t>(ids.size())}}; }

RowList<std::int64_t> list_of(const Ints& keys) { return {Ints(keys.size()), keys}; }

template <class Owner>
Floats rows_for(const Owner& bags, const Ints& keys) {
  return gathered<float>(bags, list_of(keys).ids(), keys.size());
}

template <class Owner>
void prefetch(Owner& bags, const Ints& keys, tbe::PlanBuffer& plan) {
  require_ok(finished(bags, bags.try_prefetch(KeyedBatch(singles(keys)).batch, plan)));
}

template <class Owner>
void prefetch_on_loader(Owner& bags, const Ints& keys, tbe::PlanBuffer& plan) {
  const KeyedBatch input(singles(keys));
  const Loader<> loader;
  require_ok(
      std::async(std::launch::async, [&] { return bags.try_prefetch(input.batch, plan, loader.device()); }).get());
  require_ok(loader.wait());
}

template <class Owner>
Floats read_by(const Owner& bags, const tbe::PlanBuffer& plan, std::size_t size) {
  const Mirror<float> output(size);
  require_ok(finished(bags, bags.try_forward(plan, output.span())));
  return output.floats();
}

/// `batch` may be a plan.
template <class Owner, class Batch>
tbe::Status backward(Owner& bags, const Batch& batch, const Floats& gradient) {
  return finished(bags, bags.try_backward(batch, Mirror<float>(gradient).span()));
}

template <class Owner, class Batch>
tbe::GradientBuffer sparse_gradient(Owner& bags, const Batch& batch, const Floats& gradient) {
  tbe::GradientBuffer sparse;
  require_ok(finished(bags, bags.try_sparse_backward(batch, Mirror<float>(gradient).span(), sparse)));
  return sparse;
}

template <class Batch>
void clipped_step(Bags& bags, const Batch& batch, const Floats& gradient) {
  const tbe::GradientBuffer sparse = sparse_gradient(bags, batch, gradient);
  bags.clip_by_norm(sparse, tbe::NormClip{1});
  require_ok(finished(bags, bags.try_apply(sparse)));
}

TEST_CASE("a batch that is prefetched, clipped and applied is one step, for admission and for age") {
  tbe::PlanBuffer plan;
  const auto step = [&](Bags& bags, std::int64_t key) {
    prefetch(bags, {key}, plan);
    clipped_step(bags, plan, {1});
  };
  Bags admitting = owner_of(8, keys_with(2));
  step(admitting, 5);
  REQUIRE(held_by(admitting).empty());
  step(admitting, 5);
  REQUIRE(rows_for(admitting, {5}) == Floats{2});

  tbe::Keys keys;
  keys.evict_after = 6;
  Bags expiring = owner_of(8, keys);
  step(expiring, 5);
  for (int idle = 1; idle < keys.evict_after; ++idle) step(expiring, 6);
  REQUIRE(held_by(expiring) == Ints{5, 6});
  step(expiring, 6);
  REQUIRE(held_by(expiring) == Ints{6});
}

TEST_CASE("an erase or a grow between a prefetch and its backward does not count the batch again") {
  const bool grows = GENERATE(false, true);
  Bags bags = owner_of(8, keys_with(2));
  require_ok(update(bags, list_of({1}).ids(), Floats{7}));
  tbe::PlanBuffer plan;
  prefetch(bags, {5, 1}, plan);
  require_ok(finished(bags, grows ? bags.try_grow(0, 16) : bags.try_erase(list_of({77}).ids())));
  require_ok(backward(bags, plan, {1, 1}));
  REQUIRE(held_by(bags) == Ints{1});
  REQUIRE(rows_for(bags, {1}) == Floats{6});
}

TEST_CASE("a key that was erased after its prefetch is not trained in the row that another gradient wins for it") {
  Bags bags = owner_of(8, keys_with(1));
  tbe::PlanBuffer plan;
  prefetch(bags, {5, 6}, plan);
  const tbe::GradientBuffer early = sparse_gradient(bags, plan, {1, 1});
  const tbe::GradientBuffer late = sparse_gradient(bags, KeyedBatch(singles({5})).batch, {1});
  require_ok(finished(bags, bags.try_erase(list_of({5}).ids())));
  require_ok(finished(bags, bags.try_apply({early, late})));
  REQUIRE(rows_for(bags, {5, 6}) == Floats{3, 2});
}

TEST_CASE("a new key is trained only if its lookup read its row") {
  SECTION("the plain forward shows it as absent") {
    Bags bags = owner_of(8, keys_with(1));
    REQUIRE(looked_up(bags, singles({5})) == Floats{0});
    require_ok(step_on(bags, singles({5})));
    REQUIRE(rows_for(bags, {5}) == Floats{3});
  }
  SECTION("a row of zeros is what that forward showed") {
    Bags bags = owner_of(8, keys_with(1, 0));
    require_ok(step_on(bags, singles({5})));
    REQUIRE(rows_for(bags, {5}) == Floats{-1});
  }
  SECTION("after a prefetch it is read") {
    Bags bags = owner_of(8, keys_with(1));
    tbe::PlanBuffer plan;
    prefetch(bags, {5}, plan);
    REQUIRE(read_by(bags, plan, 1) == Floats{3});
    require_ok(backward(bags, plan, {1}));
    REQUIRE(rows_for(bags, {5}) == Floats{2});
  }
}

TEST_CASE("a plan keeps to the keys that its lookup showed, also in weight_gradient") {
  Bags bags = owner_of(8, keys_with(1));
  const Mirror<float> values(1);
  tbe::PlanBuffer plan;
  require_ok(finished(bags, bags.try_forward(KeyedBatch(Input({5}, {0, 1}, {1})).batch, values.span(), plan)));
  require_ok(step_on(bags, singles({5})));
  require_ok(finished(bags, bags.try_weight_gradient(plan, Mirror<float>(Floats{1}).span(), values.span())));
  REQUIRE(values.floats() == Floats{0});
  require_ok(backward(bags, plan, {1}));
  REQUIRE(rows_for(bags, {5}) == Floats{3});
}

TEST_CASE("under Max the gradient goes to the key that was in the output, and not to a new one") {
  const float initial = GENERATE(0.0F, 3.0F);
  const bool is_sparse = GENERATE(false, true);
  MixedBags bags = pooled_owner(8, keys_with(1, initial), tbe::Max{});
  require_ok(update(bags, list_of({1}).ids(), Floats{-1}));
  const MixedBatch input(one_bag({1, 77}));
  require_ok(is_sparse ? finished(bags, bags.try_apply(sparse_gradient(bags, input.batch, {1})))
                       : backward(bags, input.batch, {1}));
  REQUIRE(held_by(bags) == Ints{1, 77});
  require_close(rows_for(bags, {1, 77}), {-2, initial});
}

TEST_CASE("under Max a bag of absent keys has no gradient, whichever id won in an earlier call") {
  const Ints earlier = GENERATE(Ints{1, 2}, Ints{2, 1});
  MixedBags bags = pooled_owner(8, keys_with(1), tbe::Max{});
  require_ok(update(bags, list_of({1, 2}).ids(), Floats{1, 2}));
  sparse_gradient(bags, MixedBatch(one_bag(earlier)).batch, {1});
  const tbe::GradientBuffer sparse = sparse_gradient(bags, MixedBatch(one_bag({77, 88})).batch, {1});
  const auto entries = static_cast<std::size_t>(to_host<std::int32_t>({sparse.view().count, 1})[0]);
  REQUIRE(to_host<float>({sparse.view().values.data, entries}) == Floats(entries, 0));
  require_ok(finished(bags, bags.try_apply(sparse)));
  REQUIRE(rows_for(bags, {1, 2, 77, 88}) == Floats{1, 2, 3, 3});
}

TEST_CASE("keys that a step will not train add nothing to its norm") {
  const float initial = GENERATE(0.0F, 3.0F);
  Bags bags = owner_of(400, keys_with(5, initial));
  require_ok(update(bags, list_of({0}).ids(), Floats{0}));
  Ints keys(100);
  std::iota(keys.begin(), keys.end(), 0);
  clipped_step(bags, KeyedBatch(singles(keys)).batch, Floats(keys.size(), 1));
  REQUIRE(held_by(bags) == Ints{0});
  REQUIRE(rows_for(bags, {0}) == Floats{-1});
}

TEST_CASE("a sequence that is too long admits and evicts nothing") {
  const bool prefetches = GENERATE(false, true);
  MixedBags bags = pooled_owner(2, keys_with(1), tbe::Sequence{2});
  require_ok(backward(bags, MixedBatch(one_bag({1, 2})).batch, {1, 1}));
  const MixedBatch overlong(one_bag({7, 8, 9}));
  tbe::PlanBuffer plan;
  const tbe::Status status =
      prefetches ? finished(bags, bags.try_prefetch(overlong.batch, plan)) : backward(bags, overlong.batch, {1, 1});
  REQUIRE(!status.ok());
  REQUIRE(held_by(bags) == Ints{1, 2});
}

TEST_CASE("a prefetch that fails pins nothing") {
  Bags bags(tbe::Layout({keyed_table(1, 1), {"plain", 3, 1}}), {}, make_device());
  require_ok(step_on(bags, singles({1, 0})));
  tbe::PlanBuffer plan;
  require_error(finished(bags, bags.try_prefetch(KeyedBatch(singles({1, 3})).batch, plan)), tbe::Code::bad_id, {});
  require_ok(step_on(bags, singles({2, 0})));
  REQUIRE(held_by(bags) == Ints{2});
}

TEST_CASE("a step that fails or is skipped does not look for the largest counter") {
  CountingBags bags(layout_of({1}, 3), counting_in_every_step(), make_device());
  require_ok(step_on(bags, singles({0})));
  require_error(step_on(bags, singles({3})), tbe::Code::bad_id, {});
  REQUIRE(bags.step_record().max_counter == 1);
  require_ok(finished(bags, bags.try_skip_if_not_finite(Mirror<float>(Floats{infinity}).span())));
  require_ok(step_on(bags, singles({0})));
  REQUIRE(bags.step_record().max_counter == 1);
  require_ok(step_on(bags, singles({0})));
  REQUIRE(bags.step_record().max_counter == 2);
}

TEST_CASE("a step that clipping has marked evicts nothing, even if its gradient has no entries") {
  tbe::Keys keys;
  keys.evict_after = 1;
  Bags bags = owner_of(4, keys);
  require_ok(step_on(bags, singles({1})));
  const tbe::GradientBuffer sparse = sparse_gradient(bags, KeyedBatch(one_bag({})).batch, {1});
  const Mirror<float> other_squares(Floats{infinity});
  bags.clip_by_norm(sparse, {1, other_squares.span().data()});
  require_ok(finished(bags, bags.try_apply(sparse)));
  REQUIRE(bags.step_record().skipped_steps == 1);
  REQUIRE(held_by(bags) == Ints{1});
}

TEST_CASE("a plan's pins outlast its backward, whichever thread prefetches next") {
  const bool on_loader = GENERATE(false, true);
  tbe::Keys keys;
  keys.eviction = tbe::Eviction::lfu;
  Bags bags = owner_of(2, keys);
  for (int step = 0; step < 3; ++step) require_ok(step_on(bags, singles({1})));
  tbe::PlanBuffer plans[2];
  prefetch(bags, {2}, plans[0]);
  require_ok(backward(bags, plans[0], {1}));
  on_loader ? prefetch_on_loader(bags, {3}, plans[1]) : prefetch(bags, {3}, plans[1]);
  REQUIRE(held_by(bags) == Ints{2, 3});
  plans[0].clear();
  require_ok(step_on(bags, singles({4})));
  REQUIRE(held_by(bags) == Ints{3, 4});
}

TEST_CASE("the largest counter covers a key that a prefetch evicts, before the step beside it or after") {
  std::vector<Floats> trained;
  for (const bool prefetch_is_first : {true, false}) {
    CountingBags bags(tbe::Layout({keyed_table(2, 1, keys_with(1, 0))}), counting_in_every_step(), make_device());
    for (int step = 0; step < 8; ++step) require_ok(step_on(bags, singles({1})));
    tbe::PlanBuffer plans[2];
    prefetch_on_loader(bags, {2}, plans[0]);
    if (prefetch_is_first) prefetch_on_loader(bags, {3}, plans[1]);
    require_ok(backward(bags, plans[0], {1}));
    if (!prefetch_is_first) prefetch_on_loader(bags, {3}, plans[1]);
    REQUIRE(held_by(bags) == Ints{2, 3});
    REQUIRE(bags.step_record().max_counter == 9);
    require_ok(backward(bags, plans[1], {1}));
    REQUIRE(bags.step_record().max_counter == 9);
    trained.push_back(rows_for(bags, {2, 3}));
  }
  require_same_bits(trained[0], trained[1]);
}

TEST_CASE("a plan that was prefetched before an update reads all of that update") {
  tbe::QuantizedBags<std::int64_t, tbe::Sum, Device> server(tbe::Layout({keyed_table(8, 1)}), {tbe::RowFormat::fp32},
                                                            make_device());
  require_ok(update(server, list_of({1}).ids(), Floats{1}));
  tbe::PlanBuffer plan;
  prefetch(server, {1, 2}, plan);
  require_ok(update(server, list_of({1, 2}).ids(), Floats{10, 100}));
  REQUIRE(read_by(server, plan, 2) == Floats{10, 100});
}

TEST_CASE("a key of every step gets a row, wherever it lies among more rare keys than the table remembers") {
  constexpr std::size_t batch_size = 120;
  tbe::Keys keys = keys_with(3);
  keys.pending = 16;
  Bags bags = owner_of(50, keys);
  const Ints common{0, 40, 80, 119};
  for (std::int64_t step = 1; step <= keys.admit_after; ++step) {
    REQUIRE(held_by(bags).empty());
    Ints ids(batch_size);
    std::iota(ids.begin(), ids.end(), 1000 * step);
    for (const std::int64_t key : common) ids[static_cast<std::size_t>(key)] = key;
    require_ok(step_on(bags, singles(ids)));
  }
  REQUIRE(held_by(bags) == common);
}

TEST_CASE("the counts of keys that never come back are forgotten, and that is counted") {
  constexpr std::int64_t steps = 30;
  constexpr std::int64_t batch_size = 10;
  tbe::Keys keys = keys_with(2);
  keys.pending = 16;
  Bags bags = owner_of(50, keys);
  Ints ids(batch_size);
  for (std::int64_t step = 0; step < steps; ++step) {
    std::iota(ids.begin(), ids.end(), step * batch_size);
    require_ok(step_on(bags, singles(ids)));
  }
  require_ok(step_on(bags, singles({0})));
  REQUIRE(held_by(bags).empty());
  REQUIRE(bags.key_counts(0).forgotten > 0);
  REQUIRE(bags.key_counts(0).forgotten <= steps * batch_size + 1 - keys.pending);
}

TEST_CASE("a plan of a plain layout serves forward, weight_gradient and sparse_backward") {
  Bags bags(layout_of({1}, 3), tbe::Sgd{1}, make_device());
  bags.write_rows(0, 0, Floats{1, 2, 4});
  tbe::PlanBuffer plan;
  require_ok(finished(bags, bags.try_plan(KeyedBatch(Input({0, 2, 2}, {0, 2, 3}, {1, 2, 3})).batch, plan)));
  REQUIRE(read_by(bags, plan, 2) == Floats{9, 12});
  const Floats gradient{1, 2};
  const Mirror<float> of_weights(3);
  require_ok(finished(bags, bags.try_weight_gradient(plan, Mirror<float>(gradient).span(), of_weights.span())));
  REQUIRE(of_weights.floats() == Floats{1, 4, 8});
  require_ok(finished(bags, bags.try_apply(sparse_gradient(bags, plan, gradient))));
  REQUIRE(rows_for(bags, {0, 1, 2}) == Floats{0, 2, -4});
  plan.clear();
  REQUIRE(!bags.try_forward(plan, Mirror<float>(2).span()).ok());
}

TEST_CASE("weight_gradient refuses a plan whose backward has changed its rows, until its next lookup") {
  Bags bags(layout_of({1}, 3), tbe::Sgd{1}, make_device());
  tbe::PlanBuffer plan;
  require_ok(finished(bags, bags.try_plan(KeyedBatch(Input({2}, {0, 1}, {1})).batch, plan)));
  require_ok(backward(bags, plan, {1}));
  const Mirror<float> gradient(Floats{1});
  const Mirror<float> result(1);
  require_error(bags.try_weight_gradient(plan, gradient.span(), result.span()), tbe::Code::invalid_argument,
                {"before the plan's backward"});
  REQUIRE(read_by(bags, plan, 1) == Floats{-1});
  require_ok(finished(bags, bags.try_weight_gradient(plan, gradient.span(), result.span())));
  REQUIRE(result.floats() == Floats{-1});
}

TEST_CASE("ids may be unsigned, and the greatest is no row") {
  // As the test's own lists hold them.
  constexpr std::int64_t greatest = -1;
  constexpr std::int64_t top_bit = INT64_MIN;
  using Unsigned = MirroredBatch<std::uint64_t>;
  tbe::EmbeddingBags<std::uint64_t, float, tbe::Sgd, tbe::Sum, Device> bags(
      tbe::Layout({keyed_table(4, 1, keys_with(1)), {"plain", 2, 1}}), tbe::Sgd{1}, make_device());
  tbe::PlanBuffer plan;
  require_ok(finished(
      bags, bags.try_prefetch(Unsigned(singles({top_bit, greatest - 1, greatest, 1, greatest, 1})).batch, plan)));
  REQUIRE(read_by(bags, plan, 6) == Floats{3, 0, 3, 0, 0, 0});
  require_ok(backward(bags, plan, {1, 2, 3, 4, 5, 6}));
  const RowList<std::uint64_t> rows({0, 0, 0, 1}, {top_bit, greatest - 1, greatest, 1});
  REQUIRE(gathered<float>(bags, rows.ids(), 4) == Floats{2, 0, 0, -8});

  require_ok(finished(bags, bags.try_erase(RowList<std::uint64_t>({0}, {top_bit}).ids())));
  REQUIRE(bags.key_counts(0).held == 1);
  require_error(backward(bags, Unsigned(singles({1, top_bit + 1})).batch, {1, 1}), tbe::Code::bad_id, {"feature 1"});
}

#ifdef __CUDACC__
TEST_CASE("a prefetch on another thread's cudaStreamPerThread leaves the rows of a step that is still queued") {
  tbe::Table table{"cached", 8, 1};
  table.placement = tbe::Placement::cached;
  table.cache_rows = 4;
  Bags bags(tbe::Layout({table}), tbe::Sgd{1}, cudaStreamPerThread);
  const KeyedBatch first(singles({0, 1, 2, 3}));
  const KeyedBatch second(singles({4, 5, 6, 7}));
  const Mirror<float> output(4);
  const Mirror<float> gradient(Floats(4, 1));
  // A whole step in each buffer, so that nothing later allocates or loads a kernel, which would wait for the device.
  tbe::PlanBuffer plans[2];
  for (tbe::PlanBuffer& plan : plans) {
    bags.prefetch(second.batch, plan);
    bags.forward(plan, output.span());
    bags.backward(plan, gradient.span());
  }
  bags.write_rows(0, 0, Floats{10, 11, 12, 13, 14, 15, 16, 17});
  bags.synchronize();
  plans[1].clear();
  bags.prefetch(first.batch, plans[0]);
  bags.synchronize();

  // The training stream is busy, as it is whenever the host runs ahead.
  std::atomic<bool> is_busy{true};
  const auto keep_busy = [](void* flag) {
    while (*static_cast<std::atomic<bool>*>(flag)) std::this_thread::yield();
  };
  require_success(cudaLaunchHostFunc(cudaStreamPerThread, keep_busy, &is_busy));
  const tbe::Status looked = bags.try_forward(plans[0], output.span());
  const tbe::Status stepped = bags.try_backward(plans[0], gradient.span());
  const auto load = [&] {
    const tbe::Status queued = bags.try_prefetch(second.batch, plans[1]);
    return queued.ok() ? bags.device().copy(nullptr, nullptr, 0) : queued;
  };
  const tbe::Status loaded = std::async(std::launch::async, load).get();
  is_busy = false;
  for (const tbe::Status& status : {bags.try_synchronize(), looked, stepped, loaded}) require_ok(status);
  REQUIRE(output.floats() == Floats{10, 11, 12, 13});
  REQUIRE(rows_for(bags, {0, 1, 2, 3, 4, 5, 6, 7}) == Floats{9, 10, 11, 12, 14, 15, 16, 17});
}
#endif

}  // namespace test::batch_life
