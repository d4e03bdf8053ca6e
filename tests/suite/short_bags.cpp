// Features with short bags, which a GPU sums several at a time, beside features with long ones.
#include <algorithm>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "../support/served.hpp"
#include "../support/trial.hpp"

namespace test {
namespace {

/// The kinds of feature that a click model has, each as a way to draw a bag's length.
const std::vector<std::function<int(Random&)>> bag_lengths{
    [](Random&) { return 1; },
    [](Random& random) { return random.below(2); },
    [](Random& random) { return random.below(5); },
    [](Random& random) { return random.one_in(25) ? 7 + random.below(20) : random.below(2); },
    [](Random& random) { return random.below(12); },
};

/// The features take turns at the first `kinds` kinds. The shape's `longest_bag` is not used.
Input click_batch(const tbe::Layout& layout, const BatchShape& shape, std::size_t kinds, Random& random) {
  Input input({}, {0});
  input.ranks = shape.ranks;
  for (int feature = 0; feature < layout.feature_count(); ++feature) {
    int samples = shape.ranks == 0 ? shape.batch_size : 0;
    for (int rank = 0; rank < shape.ranks; ++rank)
      samples += input.sizes.emplace_back(random.one_in(4) ? random.below(2) : random.below(shape.batch_size + 1));
    const std::int64_t rows = layout.table(layout.table_of(feature)).rows;
    for (int sample = 0; sample < samples; ++sample) {
      for (int left = bag_lengths[static_cast<std::size_t>(feature) % kinds](random); left > 0; --left)
        input.indices.push_back(shape.absent_ids && random.one_in(6) ? -1 : random.below(rows));
      input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
    }
  }
  if (shape.weighted) input.weights = random.rough_values(input.indices.size());
  return input;
}

/// Each table has a padding row, and one feature of each kind.
tbe::Layout click_layout(const std::vector<int>& dims) {
  std::vector<tbe::Table> tables;
  std::vector<int> features;
  for (const int dim : dims) {
    features.insert(features.end(), bag_lengths.size(), static_cast<int>(tables.size()));
    tables.emplace_back("table", 9, dim).padding_row = 2;
  }
  return {tables, features};
}

/// A batch of one feature with one more bag, of absent ids, long enough to make that a feature of long bags.
Input with_long_bag(Input input) {
  input.indices.resize(input.indices.size() + 8 * input.offsets.size(), -1);
  input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  if (!input.weights.empty()) input.weights.resize(input.indices.size(), 1);
  return input;
}

/// Short bags of one feature, with every length from 0 to 4.
Input short_bags(const tbe::Layout& layout, bool weighted, Random& random) {
  Input input = random.batch(layout, {23, 4, weighted, 0, true});
  input.weights = random.rough_values(input.weights.size());
  return input;
}

void check_click_batches(const Spec& spec) {
  INFO(spec.name());
  Trial trial(click_layout({16, 1, 3, 128, 24, 50, 132, 259}), spec);
  for (const BatchShape& shape : {BatchShape{37}, {21, 0, true, 0, true}, {9, 0, false, 3, true}, {9, 0, true, 4}}) {
    Input input = click_batch(trial->layout(), shape, bag_lengths.size(), trial.random);
    input.wide_offsets = shape.weighted;
    trial.check_forward(input);
  }
}

TEST_CASE("short and long features in one batch", "[short bags]") {
  for (const Spec& spec : {Spec{}, pooled_by("mean"), Spec{}.with(&Spec::index, "int64")}) check_click_batches(spec);
}

TEST_CASE("short and long features of 16-bit tables", "[short bags][every model]") {
  check_click_batches(stored_as("fp16"));
}

TEST_CASE("more short bags than a grid takes at once, with long ones among them", "[short bags]") {
  // One feature is far larger than the mean, so on a small GPU its warps take several turns.
  const int dim = GENERATE(4, 72);
  const int bags = dim == 4 ? 20000 : 1500;
  Trial trial(layout_of({dim}, 50, std::vector<int>(30, 0)));
  Input input({}, {0});
  input.ranks = 1;
  input.sizes.assign(30, 0);
  input.sizes[7] = bags;
  for (int bag = 0; bag < bags; ++bag) {
    for (int left = bag % (bags / 7) == 99 ? 30 : bag % 2; left > 0; --left)
      input.indices.push_back(trial.random.below(50));
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  trial.check_forward(input);
}

TEST_CASE("a short bag has the same bits beside a long one", "[short bags]") {
  const int dim = GENERATE(3, 16, 132);
  const bool weighted = GENERATE(false, true);
  for (const Spec& spec : {Spec{}, pooled_by("mean")}) {
    Trial trial(layout_of({dim}, 9), spec);
    trial.set_table(0, trial.random.rough_values(9 * static_cast<std::size_t>(dim)));
    const Input input = short_bags(trial->layout(), weighted, trial.random);
    const Floats alone = look_up(*trial, input);
    Floats beside = look_up(*trial, with_long_bag(input));
    beside.resize(alone.size());
    require_same_bits(beside, alone);
  }
}

TEST_CASE("a sum that underflows keeps its sign whatever the other bags' lengths", "[short bags]") {
  Trial trial(layout_of({4}, 1));
  trial.set_table(0, Floats(4, -1e-30F));
  const Input input({0}, {0, 1}, {1e-30F});
  Floats beside = look_up(*trial, with_long_bag(input));
  beside.resize(4);
  require_same_bits(beside, look_up(*trial, input));
}

TEST_CASE("bad ids and offsets among bags of one", "[short bags]") {
  Trial trial(layout_of({GENERATE(12, 260)}, 9));
  const Input good = click_batch(trial->layout(), {90}, 1, trial.random);
  Floats output(trial.reference.output_size(good));
  for (const std::size_t bag : {std::size_t{0}, std::size_t{42}, std::size_t{87}}) {
    Input input = good;
    input.indices[bag] = 9;
    input.indices[89] = -2;
    require_error(trial->forward(input, output), tbe::Code::bad_id, {"bag " + std::to_string(bag), "id 9"});

    const std::uint64_t before = trial->skipped_ids().forward;
    input.bounds = tbe::Bounds::skip;
    trial.check_forward(input);
    REQUIRE(trial->skipped_ids().forward == before + 2);

    // The low half of this offset is right.
    input = good;
    input.wide_offsets = true;
    input.offsets[bag + 1] += std::int64_t{1} << 32;
    require_error(trial->forward(input, output), tbe::Code::bad_offsets, {"bag " + std::to_string(bag)});
  }
}

TEST_CASE("short bags of every row format, pruned or not, at any alignment", "[short bags]") {
  const int dim = GENERATE(7, 16, 100, 136);
  const bool pruned = GENERATE(false, true);
  Random random;
  for (const tbe::RowFormat format : all_formats) {
    const tbe::RowEncoding encoding{format, dim, pruned ? 1 : 16};
    INFO(tbe::name_of(format) << " " << dim << (pruned ? " pruned" : ""));
    ServedModel model{layout_of({dim}, 6),
                      {{encoding, encoded(encoding, random.rough_values(6 * static_cast<std::size_t>(dim)))}}};
    const Doubles stored = reference_decode(encoding, model.tables[0].rows);
    Reference reference(model.layout, model.spec);
    reference.tables[0].weights = stored;
    if (pruned) {
      model.tables[0].remapping = {-1, 0, 1, 2, 3, 4};
      std::fill_n(reference.tables[0].weights.begin(), dim, 0);
      std::copy(stored.begin(), stored.end() - dim, reference.tables[0].weights.begin() + dim);
    }
    const auto served = [&](const Input& input) {
      Floats output(reference.output_size(input), std::numeric_limits<float>::quiet_NaN());
      require_ok(served_lookups().at(model.spec.name())(model, input, output));
      require_close(output, reference.forward(input));
      return output;
    };
    const Input input = short_bags(model.layout, random.one_in(2), random);
    const Floats alone = served(input);
    model.tables[0].lead = format == tbe::RowFormat::fp32 ? 4 : (format < tbe::RowFormat::fp8 ? 2 : 1);
    require_same_bits(served(input), alone);
    Floats beside = served(with_long_bag(input));
    beside.resize(alone.size());
    require_same_bits(beside, alone);
  }
}

}  // namespace
}  // namespace test
