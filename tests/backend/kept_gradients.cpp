// A gradient that nobody has looked at, held to one that is written out. The suite holds the latter to the reference.
#include <array>
#include <cmath>
#include <deque>
#include <limits>

#include "../support/trial.hpp"
#include "ledger.hpp"
#include "mirror.hpp"

namespace test::kept_gradients {

using Bags = tbe::EmbeddingBags<std::int32_t, float, tbe::Sgd, tbe::Sum, Device>;

struct MicroBatch {
  MirroredBatch<std::int32_t> input;
  Mirror<float> gradient;

  MicroBatch(const Bags& bags, const Input& drawn, Random& random)
      : input(drawn), gradient(random.rough_values(bags.output_shape(input.batch).size())) {}
};

struct Recipe {
  bool clips_first;
  bool merges;
  bool clips_sum;
  bool guards;
  bool prefetches;
  bool accumulates;  // Otherwise the step has only the first micro-batch, or the merge.
};

class Trainer {
 public:
  Trainer(const tbe::Layout& layout, bool looks, int threads)
      : bags(layout, {}, make_device(Spec{}.with(&Spec::threads, threads))), looks_(looks) {
    bags.initialize(tbe::Uniform{-1, 1});
  }

  /// Returns the norms that it took.
  Doubles step(const std::deque<MicroBatch>& batches, const Recipe& recipe) {
    Doubles norms;
    for (std::size_t place = 0; place < parts_.size(); ++place) {
      const MicroBatch& own = batches[place];
      if (recipe.prefetches) {
        bags.prefetch(own.input.batch, plans_[place]);
        bags.sparse_backward(plans_[place], own.gradient.span(), parts_[place]);
      } else {
        bags.sparse_backward(own.input.batch, own.gradient.span(), parts_[place]);
      }
      norms.push_back(norm_of(parts_[place]));
    }
    if (recipe.clips_first) bags.clip_by_norm(parts_[0], {0.75F});
    if (recipe.guards) bags.skip_if_not_finite(Mirror<float>(Floats{1}).span());
    if (!recipe.merges) {
      recipe.accumulates ? bags.apply({parts_[0], parts_[1], parts_[2]}) : bags.apply(parts_[0]);
      return norms;
    }
    bags.merge({parts_[0], parts_[1]}, total_);
    norms.push_back(norm_of(total_));
    if (recipe.clips_sum) bags.clip_by_norm(total_, {1.25F});
    recipe.accumulates ? bags.apply({total_, parts_[2]}) : bags.apply(total_);
    return norms;
  }

  /// The rows and the keys of the tables.
  std::pair<Floats, Ints> contents() const {
    std::pair<Floats, Ints> all;
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      Floats own(static_cast<std::size_t>(bags.layout().table(table).rows * bags.layout().table(table).dim));
      bags.read_rows(table, 0, own);
      all.first.insert(all.first.end(), own.begin(), own.end());
      for (const std::int64_t key : bags.layout().table(table).keys ? bags.keys(table) : Ints{})
        all.second.push_back(key);
    }
    return all;
  }

  /// The values and the rows of the first micro-batch's gradient.
  std::pair<Floats, Ints> look() const {
    const tbe::SparseGradient& view = parts_[0].view();
    const int count = std::max(to_host<std::int32_t>({view.count, 1})[0], 0);
    return {to_host<float>({view.values.data, count * view.values.cols}),
            to_host<std::int64_t>({view.rows.data(), count})};
  }

  Bags bags;

 private:
  double norm_of(const tbe::GradientBuffer& buffer) {
    const Mirror<double> norm(1);
    looks_ ? bags.gradient_norm(buffer.view(), norm.span().data()) : bags.gradient_norm(buffer, norm.span().data());
    return to_host<double>(norm.span())[0];
  }

  bool looks_;
  std::array<tbe::PlanBuffer, 3> plans_;
  std::array<tbe::GradientBuffer, 3> parts_;
  tbe::GradientBuffer total_;
};

/// The first two tables get keys, and too few rows for all ids. Those of the second are admitted when they come again.
tbe::Layout with_keys(const tbe::Layout& plain) {
  std::vector<tbe::Table> tables(plain.tables().begin(), plain.tables().end());
  for (std::size_t table = 0; table < 2; ++table) {
    tables[table].rows = tables[table].rows * 4 / 5;
    tables[table].keys.emplace().admit_after = 1 + static_cast<int>(table);
  }
  return {tables, {0, 1, 2, 0}};
}

TEST_CASE("norms and steps have the same bits whether or not their gradients are looked at") {
  const auto seed = GENERATE(range<std::uint64_t>(0, (Device::on_host ? 48 : 10) * (TBE_FULL_TESTS ? 8 : 1)));
  CAPTURE(seed);
  Random random(seed);
  const std::array dims{1, 3, 16, 40, 64, 128, 300};
  const auto dim = [&] { return dims[random.below(dims.size())]; };
  const bool has_long_runs = random.one_in(3);
  const tbe::Layout plain = layout_of({dim(), dim(), dim()}, has_long_runs ? 5 : 90, {0, 1, 2, 0});
  const tbe::Layout layout = seed % 2 == 0 ? plain : with_keys(plain);
  Trainer blind(layout, false, 1 + random.below(3));
  Trainer looking(layout, true, 1);
  const int many = !Device::on_host ? 24 : (has_long_runs && seed % 8 < 2 ? 1300 : 200);
  for (int step = 0; step < 3; ++step) {
    std::deque<MicroBatch> batches;
    while (batches.size() < 3) {
      const BatchShape shape{random.one_in(4) ? many : 4, 9, random.one_in(2), random.below(3), random.one_in(2)};
      batches.emplace_back(blind.bags, random.batch(plain, shape), random);
    }
    const Recipe recipe{random.one_in(2), random.one_in(2), random.one_in(2),
                        random.one_in(3), random.one_in(3), random.one_in(2)};
    if (recipe.guards && random.one_in(2))
      batches[1].gradient.set(Floats(batches[1].gradient.span().size(), std::numeric_limits<float>::infinity()));
    const Doubles norms = blind.step(batches, recipe);
    const Doubles expected = looking.step(batches, recipe);
    for (std::size_t place = 0; place < norms.size(); ++place)
      REQUIRE((std::isfinite(expected[place]) ? norms[place] == expected[place] : !std::isfinite(norms[place])));
    require_same_bits(blind.contents().first, looking.contents().first);
    REQUIRE(blind.contents().second == looking.contents().second);
    REQUIRE(blind.bags.step_record().skipped_steps == looking.bags.step_record().skipped_steps);
  }
  REQUIRE(blind.look() == looking.look());
}

TEST_CASE("a gradient outlives its batch, its output's gradient and its owner") {
  tbe::GradientBuffer buffer;
  {
    Bags bags(layout_of({2}, 5), {}, make_device());
    Mirror<float> gradient(Floats{3, 0, 0, 4});
    bags.sparse_backward(MirroredBatch<std::int32_t>(Input({4, 1}, {0, 1, 2})).batch, gradient.span(), buffer);
    gradient.set(Floats(4, 99));
    bags.clip_by_norm(buffer, {2.5F});
  }
  const tbe::SparseGradient& view = buffer.view();
  REQUIRE(to_host<std::int32_t>({view.count, 1})[0] == 2);
  REQUIRE(to_host<std::int64_t>({view.rows.data(), 2}) == Ints{1, 4});
  require_close(to_host<float>({view.values.data, 4}), {0, 2, 1.5, 0});
}

TEST_CASE("clipping and accumulating take no memory by the rows") {
  constexpr int dim = 256;
  const bool has_keys = GENERATE(false, true);
  Ledger ledger;
  tbe::TrainingOptions counted;
  counted.allocator = ledger.allocator();
  tbe::Table table("table", 4000, dim);
  if (has_keys) table.keys.emplace().initial = tbe::Uniform{0, 0};
  Bags bags(tbe::Layout({table}), {}, counted, make_device(Spec{}.with(&Spec::threads, 1)));
  Random random;
  const MicroBatch batch(bags, random.batch(bags.layout(), {8, Device::on_host ? 1000 : 200}), random);
  tbe::GradientBuffer first;
  tbe::GradientBuffer second;
  tbe::GradientBuffer total;
  const std::size_t before = ledger.live_bytes;
  bags.sparse_backward(batch.input.batch, batch.gradient.span(), first);
  bags.sparse_backward(batch.input.batch, batch.gradient.span(), second);
  bags.clip_by_norm(first, {});
  bags.apply({first, second});
  if (!has_keys) {
    bags.merge({first, second}, total);
    bags.clip_by_norm(total, {});
    bags.apply(total);
  }
  const std::size_t without_looking = ledger.live_bytes - before;
  const auto entries = static_cast<std::size_t>(to_host<std::int32_t>({first.view().count, 1})[0]);
  REQUIRE(without_looking < entries * dim * sizeof(float));
  REQUIRE(ledger.live_bytes - before - without_looking >= entries * dim * sizeof(float));
}

}  // namespace test::kept_gradients
