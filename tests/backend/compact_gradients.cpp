// Sparse gradients in the compact form, and the norm of a gradient in either form.
#include <cmath>
#include <limits>

#include "per_table.hpp"

namespace test::compact {
namespace {

using Bags = tbe::EmbeddingBags<std::int32_t, float, tbe::Sgd, tbe::Sum, Device>;
using per_table::table_of;

tbe::GradientBuffer buffer_in(bool compact) {
  return compact ? tbe::GradientBuffer(tbe::Compact{}) : tbe::GradientBuffer();
}

tbe::Status write(Bags& bags, const Input& input, const Floats& gradient, tbe::GradientBuffer& result) {
  const MirroredBatch<std::int32_t> batch(input);
  const Mirror<float> values(gradient);
  const tbe::Status queued = bags.try_sparse_backward(batch.batch, values.span(), result);
  const tbe::Status done = bags.try_synchronize();
  return queued.ok() ? done : queued;
}

std::int32_t count_of(const tbe::SparseGradient& gradient) { return to_host<std::int32_t>({gradient.count, 1})[0]; }

/// Requires sorted entries that lie end to end.
void require_entries(const tbe::SparseGradient& gradient, const RowGradients& expected) {
  const std::int32_t count = count_of(gradient);
  REQUIRE(static_cast<std::size_t>(count) == expected.size());
  std::vector<std::int32_t> tables;
  Ints rows;
  Ints starts;
  Doubles values;
  for (const auto& [key, sum] : expected) {
    tables.push_back(key.first);
    rows.push_back(key.second);
    starts.push_back(static_cast<std::int64_t>(values.size()));
    values.insert(values.end(), sum.begin(), sum.end());
  }
  REQUIRE(to_host<std::int32_t>({gradient.tables.data(), count}) == tables);
  REQUIRE(to_host<std::int64_t>({gradient.rows.data(), count}) == rows);
  REQUIRE(to_host<std::int64_t>({gradient.starts.data(), count}) == starts);
  require_close(to_host<float>({gradient.values.data, values.size()}), values);
}

TEST_CASE("compact gradients hold the sums end to end, and mix with padded ones") {
  const tbe::Layout layout = layout_of({5, 140, 1030, 1}, 9, {3, 0, 1, 3, 2});
  Bags bags(layout, tbe::Sgd{0.1F}, make_device(Spec{}.with(&Spec::threads, 2)));
  Reference reference(layout, {});
  Random random(3);
  tbe::GradientBuffer parts[]{buffer_in(true), buffer_in(false), buffer_in(true)};
  tbe::GradientBuffer total = buffer_in(true);
  // The buffers are reused, for batches that are larger, smaller, variable and empty.
  for (const BatchShape& shape : {BatchShape{1, 1}, BatchShape{3, 3, true, 2, true}, BatchShape{2, 0}, BatchShape{0}}) {
    RowGradients sum;
    for (tbe::GradientBuffer& part : parts) {
      const Input input = random.batch(layout, shape);
      const Floats gradient = random.values(reference.output_size(input));
      require_ok(write(bags, input, gradient, part));
      const RowGradients own = reference.row_gradients(input, gradient);
      if (&part != &parts[1]) require_entries(part, own);
      for (const auto& [key, values] : own) {
        sum[key].resize(values.size());
        for (std::size_t d = 0; d < values.size(); ++d) sum[key][d] += values[d];
      }
    }
    bags.merge({parts[0], parts[1], parts[2]}, total);
    require_entries(total, sum);
    bags.apply(total);
    reference.apply(sum);
    for (int table = 0; table < 4; ++table)
      require_close(table_of(bags, table), tbe::Span(reference.tables)[table].weights);
  }
}

TEST_CASE("a compact gradient takes at most twice its values and 32 bytes an index") {
  static std::size_t allocated = 0;
  tbe::TrainingOptions options;
  options.allocator = Device::allocator();
  options.allocator->allocate = [](void* context, std::size_t bytes, tbe::Placement placement) {
    allocated += bytes;
    return Device::allocator().allocate(context, bytes, placement);
  };
  // The wide table is large too, so only the batch says that few of its rows occur.
  Bags bags(tbe::Layout({{"narrow", 4000, 1}, {"wide", 2000, 256}}), {}, options, make_device());
  Input input({}, {0, 1500, 1504});
  for (int id = 0; id < 1504; ++id) input.indices.push_back(id);
  const Floats gradient(257, 1);
  const std::size_t values = (1500 + 4 * 256) * sizeof(float);
  bags.reserve({1504, 1});
  const std::size_t before = allocated;
  tbe::GradientBuffer sparse(tbe::Compact{});
  require_ok(write(bags, input, gradient, sparse));
  REQUIRE(allocated - before <= 2 * values + std::size_t{32} * 1504);

  INFO("nor does applying it take a padded copy, or a slightly larger one more memory");
  const std::size_t workspace = bags.workspace_bytes();
  bags.apply(sparse);
  REQUIRE(bags.workspace_bytes() - workspace < 1504 * 256 * sizeof(float) / 8);
  const std::size_t settled = allocated;
  input.offsets[1] = 1498;
  require_ok(write(bags, input, gradient, sparse));
  REQUIRE(allocated == settled);
  input.offsets[1] = 1450;
  require_ok(write(bags, input, gradient, sparse));
  REQUIRE(count_of(sparse) == 1504);
}

TEST_CASE("a gradient that is too large for the room given is a fault") {
  Bags bags(layout_of({1, 8}, 4), {}, make_device());
  tbe::GradientBuffer sparse(tbe::Compact{10});
  require_ok(write(bags, Input({0, 1, 2}, {0, 2, 3}), Floats(9, 1), sparse));
  require_error(write(bags, Input({0, 1, 2}, {0, 1, 3}), Floats(9, 1), sparse), tbe::Code::bad_size, {"10", "17"});
  REQUIRE_FALSE((bags.try_apply(sparse).ok() && bags.try_synchronize().ok()));
  REQUIRE(bags.step_record().step == 0);
  tbe::GradientBuffer negative(tbe::Compact{-1});
  require_error(write(bags, Input({0}, {0, 1, 1}), Floats(9, 1), negative), tbe::Code::invalid_argument, {"floats"});
}

TEST_CASE("a caller's compact entries may lie in any order, but within the values") {
  Bags bags(layout_of({1, 3}, 2), tbe::Sgd{1}, make_device());
  const Mirror<std::int32_t> tables(Ints{1, 0, 1});
  const Mirror<std::int64_t> rows(Ints{1, 0, 1});
  const Mirror<float> values(Floats{1, 2, 3, NAN, 4, 10, 20, 30});
  const Mirror<std::int32_t> count(Ints{3});
  const auto apply = [&](const Ints& where) {
    const Mirror<std::int64_t> starts(where);
    const tbe::Status queued = bags.try_apply(tbe::SparseGradient{
        tables.span(), rows.span(), {values.span().data(), 1, 8}, count.span().data(), starts.span()});
    return queued.ok() ? bags.try_synchronize() : queued;
  };
  require_error(apply({6, 4, 0}), tbe::Code::bad_gradient, {"entry 0", "starts at 6", "3 floats"});
  require_error(apply({5, -1, 0}), tbe::Code::bad_gradient, {"entry 1", "starts at -1"});
  require_error(apply({5, 4}), tbe::Code::invalid_argument, {"2 starts"});
  require_ok(apply({5, 4, 0}));
  require_close(table_of(bags, 0), {-4, 0}, 0);
  require_close(table_of(bags, 1), {0, 0, 0, -11, -22, -33}, 0);
}

const Input one_row_each({0, 0}, {0, 1, 2});

TEST_CASE("a finite gradient of any size is clipped to its norm, in which a frozen table does not count") {
  const bool compact = GENERATE(false, true);
  const float size = GENERATE(1.0F, 1e-30F, 1e20F, std::numeric_limits<float>::max());
  const float limit = GENERATE(1e-32F, 0.5F);
  Bags bags(layout_of({3, 16}, 1), tbe::Sgd{1}, make_device());
  bags.set_frozen(0, true);
  Floats gradient(19, size);
  gradient[0] = 1e38F;
  gradient[1] = NAN;
  tbe::GradientBuffer sparse = buffer_in(compact);
  require_ok(write(bags, one_row_each, gradient, sparse));
  const Mirror<double> norm(1);
  bags.gradient_norm(sparse, norm.span().data());
  REQUIRE(to_host<double>(norm.span())[0] == 4.0 * size);
  bags.clip_by_norm(sparse, {limit});
  bags.apply(sparse);
  for (const float weight : table_of(bags, 1)) REQUIRE(std::abs(weight / std::min(size, limit / 4) + 1) < 1e-6F);
}

TEST_CASE("a norm that is not finite skips the update of that gradient, and no other") {
  const float bad = GENERATE(NAN, INFINITY);
  const bool from_elsewhere = GENERATE(false, true);
  const bool compact = GENERATE(false, true);
  Bags bags(layout_of({1, 2}, 1), tbe::Sgd{1}, make_device());
  tbe::GradientBuffer spoilt = buffer_in(compact);
  tbe::GradientBuffer good = buffer_in(compact);
  tbe::GradientBuffer total = buffer_in(compact);
  require_ok(write(bags, one_row_each, {from_elsewhere ? 1 : bad, 1e6F, 1e6F}, spoilt));
  require_ok(write(bags, one_row_each, {1, 2, 3}, good));
  const Mirror<float> numbers(Floats{from_elsewhere ? bad : 0, 1});
  bags.clip_by_norm(spoilt, {1, numbers.span().data(), numbers.span().data() + 1});
  REQUIRE(std::isnan(numbers.floats()[1]));
  REQUIRE(count_of(spoilt) == tbe::SparseGradient::not_finite);

  bags.merge({good, spoilt}, total);
  bags.apply(good);
  bags.apply(spoilt);
  bags.apply({good, total});
  bags.apply(good);
  bags.synchronize();
  require_close(table_of(bags, 1), {-4, -6}, 0);
  REQUIRE(bags.step_record().skipped_steps == 2);
  const Mirror<float> dense(3);
  const tbe::Status queued = bags.try_to_dense(spoilt, dense.span());
  require_error(queued.ok() ? bags.try_synchronize() : queued, tbe::Code::bad_gradient, {"not finite"});
}

TEST_CASE("two owners and a dense layer are clipped by one norm") {
  Bags first(layout_of({1, 2}, 1), tbe::Sgd{1}, make_device());
  Bags second(layout_of({1, 1}, 1), tbe::Sgd{1}, make_device());
  tbe::GradientBuffer gradients[]{buffer_in(true), buffer_in(false)};
  require_ok(write(first, one_row_each, {1, 2, 2}, gradients[0]));
  require_ok(write(second, one_row_each, {0, 4}, gradients[1]));
  const Mirror<double> norms(Doubles{0, 0, 12});
  const Mirror<float> factor(1);
  first.gradient_norm(gradients[0], norms.span().data());
  second.gradient_norm(gradients[1], norms.span().data() + 1);
  const tbe::NormClip clip{6.5F, nullptr, factor.span().data(), norms.span()};
  first.clip_by_norm(gradients[0], clip);
  second.clip_by_norm(gradients[1], clip);
  first.apply(gradients[0]);
  second.apply(gradients[1]);
  REQUIRE(factor.floats()[0] == 0.5F);
  require_close(table_of(first, 1), {-1, -1}, 0);
  require_close(table_of(second, 1), {-2}, 0);
  require_error(first.try_gradient_norm(gradients[0], nullptr), tbe::Code::invalid_argument, {"null"});
}

TEST_CASE("the norm of many entries of mixed widths is that of the reference") {
  const tbe::Layout layout = layout_of({1, 9}, TBE_FULL_TESTS ? 200'000 : 3000);
  Bags bags(layout, {}, make_device(Spec{}.with(&Spec::threads, 2)));
  const Reference reference(layout, {});
  Random random(8);
  const Input input = random.batch(layout, {TBE_FULL_TESTS ? 4000 : 150, 24});
  const Floats gradient = random.values(reference.output_size(input));
  double squares = 0;
  for (const auto& [key, values] : reference.row_gradients(input, gradient)) {
    for (const double value : values) squares += value * value;
  }
  tbe::GradientBuffer sparse = buffer_in(true);
  require_ok(write(bags, input, gradient, sparse));
  const Mirror<double> norms(2);
  bags.gradient_norm(sparse, norms.span().data());
  bags.clip_by_norm(sparse, {2});
  bags.gradient_norm(sparse, norms.span().data() + 1);
  require_close(norms.floats(), {std::sqrt(squares), 2}, 1e-6);
}

}  // namespace
}  // namespace test::compact
