// A gradient that nobody has looked at, held to one that is written out. The suite holds the latter to the reference.
#include <array>
#include <cmath>
#include <deque>
#include <limits>

#include "../backend/mirror.hpp"
#include "../support/trial.hpp"

namespace test::kept_gradients {

using Bags = tbe::EmbeddingBags<std::int32_t>;
using HostBatch = MirroredBatch<std::int32_t>;

struct MicroBatch {
  HostBatch input;
  Floats gradient;

  MicroBatch(const Bags& bags, const Input& drawn, Random& random)
      : input(drawn), gradient(random.rough_values(bags.output_shape(input.batch).size())) {}
};

struct Recipe {
  bool clips_first;
  bool merges;
  bool clips_sum;
  bool guards;
};

class Trainer {
 public:
  Trainer(const tbe::Layout& layout, bool looks, int threads)
      : bags(layout, {}, make_device(Spec{}.with(&Spec::threads, threads))), looks_(looks) {
    bags.initialize(tbe::Uniform{-1, 1});
  }

  /// Returns the norms that it took.
  std::vector<double> step(const std::deque<MicroBatch>& batches, const Recipe& recipe) {
    std::vector<double> norms;
    for (std::size_t place = 0; place < parts_.size(); ++place) {
      bags.sparse_backward(batches[place].input.batch, batches[place].gradient, parts_[place]);
      norms.push_back(norm_of(parts_[place]));
    }
    if (recipe.clips_first) bags.clip_by_norm(parts_[0], {0.75F});
    if (recipe.guards) bags.skip_if_not_finite(Floats{1});
    if (!recipe.merges) {
      bags.apply({parts_[0], parts_[1], parts_[2]});
      return norms;
    }
    bags.merge({parts_[0], parts_[1]}, total_);
    norms.push_back(norm_of(total_));
    if (recipe.clips_sum) bags.clip_by_norm(total_, {1.25F});
    bags.apply({total_, parts_[2]});
    return norms;
  }

  Floats rows() const {
    Floats all;
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      Floats own(static_cast<std::size_t>(bags.layout().table(table).rows * bags.layout().table(table).dim));
      bags.read_rows(table, 0, own);
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  Bags bags;

 private:
  double norm_of(const tbe::GradientBuffer& buffer) {
    double norm = 0;
    looks_ ? bags.gradient_norm(buffer.view(), &norm) : bags.gradient_norm(buffer, &norm);
    return norm;
  }

  bool looks_;
  std::array<tbe::GradientBuffer, 3> parts_;
  tbe::GradientBuffer total_;
};

TEST_CASE("norms and steps have the same bits whether or not their gradients are looked at") {
  const auto seed = GENERATE(range<std::uint64_t>(0, TBE_FULL_TESTS ? 200 : 24));
  CAPTURE(seed);
  Random random(seed);
  const std::array dims{1, 3, 16, 40, 64, 128, 300};
  const auto dim = [&] { return dims[random.below(dims.size())]; };
  const tbe::Layout layout = layout_of({dim(), dim(), dim()}, random.one_in(3) ? 5 : 3000, {0, 1, 2, 0});
  Trainer blind(layout, false, 1 + random.below(3));
  Trainer looking(layout, true, 1);
  for (int step = 0; step < 3; ++step) {
    std::deque<MicroBatch> batches;
    while (batches.size() < 3) {
      const BatchShape shape{random.one_in(4) ? 400 : 12, 9, random.one_in(2), random.below(3), random.one_in(2)};
      batches.emplace_back(blind.bags, random.batch(layout, shape), random);
    }
    const Recipe recipe{random.one_in(2), !random.one_in(3), random.one_in(2), random.one_in(3)};
    if (recipe.guards && random.one_in(2) && !batches[1].gradient.empty())
      batches[1].gradient[0] = std::numeric_limits<float>::infinity();
    const std::vector<double> norms = blind.step(batches, recipe);
    const std::vector<double> expected = looking.step(batches, recipe);
    for (std::size_t place = 0; place < norms.size(); ++place)
      REQUIRE((std::isfinite(expected[place]) ? norms[place] == expected[place] : !std::isfinite(norms[place])));
    require_same_bits(blind.rows(), looking.rows());
    REQUIRE(blind.bags.step_record().skipped_steps == looking.bags.step_record().skipped_steps);
  }
}

TEST_CASE("a gradient outlives its batch, its output's gradient and its owner") {
  tbe::GradientBuffer buffer;
  {
    Bags bags(layout_of({2}, 5), {}, make_device());
    Floats gradient{3, 0, 0, 4};
    bags.sparse_backward(HostBatch(Input({4, 1}, {0, 1, 2})).batch, gradient, buffer);
    gradient.assign(4, 99);
    bags.clip_by_norm(buffer, {2.5F});
  }
  const tbe::SparseGradient& view = buffer.view();
  REQUIRE(*view.count == 2);
  REQUIRE(Ints(view.rows.begin(), view.rows.begin() + 2) == Ints{1, 4});
  require_close(Floats(view.values.data, view.values.data + 4), {0, 2, 1.5, 0});
}

TEST_CASE("clipping and accumulating take no memory by the rows") {
  constexpr int dim = 256;
  std::size_t bytes = 0;
  tbe::TrainingOptions counted;
  counted.allocator = tbe::Cpu::allocator();
  counted.allocator->context = &bytes;
  counted.allocator->allocate = [](void* context, std::size_t more, tbe::Placement placement) {
    *static_cast<std::size_t*>(context) += more;
    return tbe::Cpu::allocator().allocate(nullptr, more, placement);
  };
  Bags bags(layout_of({dim}, 40000), {}, counted, make_device(Spec{}.with(&Spec::threads, 1)));
  Random random;
  const MicroBatch batch(bags, random.batch(bags.layout(), {32, 600}), random);
  tbe::GradientBuffer first;
  tbe::GradientBuffer second;
  tbe::GradientBuffer total;
  bytes = 0;
  bags.sparse_backward(batch.input.batch, batch.gradient, first);
  bags.sparse_backward(batch.input.batch, batch.gradient, second);
  bags.merge({first, second}, total);
  bags.clip_by_norm(total, {});
  bags.apply(total);
  const std::size_t without_looking = bytes;
  const auto one_gradient = static_cast<std::size_t>(*total.view().count) * dim * sizeof(float);
  REQUIRE(without_looking < one_gradient / 2);
  REQUIRE(bytes - without_looking >= one_gradient);
}

}  // namespace test::kept_gradients
