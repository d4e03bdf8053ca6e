// Both sides of each size at which a device plans or sums a batch in another way, against the reference.
#include <algorithm>
#include <cmath>

#include "../support/trial.hpp"

namespace test {
namespace {

/// CUDA plans a batch with more ids or bags than this in several launches.
constexpr std::size_t largest_small_batch = 4096;

/// Unused capacity, before the first bag and after the last, turns a small batch into a large one.
Input with_capacity(Input input, std::size_t capacity) {
  input.indices.insert(input.indices.begin(), 3, -99);
  for (std::int64_t& offset : input.offsets) offset += 3;
  input.indices.resize(capacity, -99);
  if (input.weights.empty()) return input;
  input.weights.insert(input.weights.begin(), 3, NAN);
  input.weights.resize(capacity, NAN);
  return input;
}

/// Bags of these lengths, feature by feature, whose ids are drawn from their tables.
Input bags_of_lengths(Trial& trial, const std::vector<int>& lengths) {
  const tbe::Layout& layout = trial->layout();
  const std::size_t batch_size = lengths.size() / static_cast<std::size_t>(layout.feature_count());
  Input input({}, {0});
  for (std::size_t bag = 0; bag < lengths.size(); ++bag) {
    const std::int64_t rows = layout.table(layout.table_of(static_cast<int>(bag / batch_size))).rows;
    for (int i = 0; i < lengths[bag]; ++i) input.indices.push_back(trial.random.below(rows));
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  return input;
}

/// Every feature names row r `hits[r]` times, in random order, over 5 bags.
Input rows_hit(Trial& trial, const std::vector<std::size_t>& hits) {
  Ints ids;
  for (std::size_t row = 0; row < hits.size(); ++row) ids.insert(ids.end(), hits[row], static_cast<std::int64_t>(row));
  Input input({}, {0});
  for (int feature = 0; feature < trial->layout().feature_count(); ++feature) {
    for (std::size_t i = 1; i < ids.size(); ++i) std::swap(ids[i], ids[trial.random.below(i + 1)]);
    for (std::size_t bag = 1; bag <= 5; ++bag)
      input.offsets.push_back(static_cast<std::int64_t>(input.indices.size() + ids.size() * bag / 5));
    input.indices.insert(input.indices.end(), ids.begin(), ids.end());
  }
  return input;
}

TEST_CASE("spare capacity changes no bit, also where the features of a table are not neighbours") {
  const Spec spec = pooled_by(GENERATE("sum", "mean"));
  std::vector<tbe::Table> tables{{"a", 300, 3}, {"unread", 2, 1}, {"b", 7, 8}, {"c", 5, 2}};
  tables[2].padding_row = 4;
  const tbe::Layout layout(tables, {2, 0, 3, 2, 0, 2});
  Random random;
  const Input input = random.batch(layout, {40, 7, spec.pooling == "sum", GENERATE(0, 3), true});
  const Floats gradient = random.rough_values(Reference(layout, spec).output_size(input));
  const auto trained = [&](const Input& batch) {
    Trial trial(layout, spec);
    require_ok(trial->backward(batch, gradient));
    trial.reference.backward(batch, gradient);
    trial.check_tables();
    return snapshot(*trial);
  };
  const Floats expected = trained(input);
  require_same_bits(trained(with_capacity(input, largest_small_batch)), expected);
  require_same_bits(trained(with_capacity(input, largest_small_batch + 1)), expected);
}

TEST_CASE("a large batch of sequences trains each position's row") {
  Trial trial(layout_of({2, 2}, 400, {1, 0, 1}), pooled_by("sequence"));
  trial.check_backward(with_capacity(trial.random.batch(trial->layout(), {60, 9, false, 0, true}), 9000));
}

TEST_CASE("tables whose ids fill a block's sort or whole tiles of the device's, or just miss") {
  const std::vector<int> lengths =
      GENERATE(std::vector{511, 512, 513}, std::vector{0, 4096, 0}, std::vector{1, 4863, 0}, std::vector{1, 6145, 2686},
               std::vector{3, 12289, 0});
  Trial trial(tbe::Layout({{"a", 100, 1}, {"b", 3000, 2}, {"c", 700, 1}}));
  Input input = bags_of_lengths(trial, lengths);
  input.weights = trial.random.values(input.indices.size());
  trial.check_backward(input);
}

TEST_CASE("rows that differ only in their highest byte are kept apart, and apart from no row") {
  const std::int64_t step = GENERATE(1 << 8, 1 << 16, 1 << 24);
  const std::int64_t last = step - GENERATE(2, 1, 0);
  const auto model =
      make_model(tbe::Layout({{"tall", last + 1, 1}, {"short", 2, 1}}), Spec{}.with(&Spec::settings, Settings{1}));
  const Input input({last, 0, -1, last, 0, last, 1, -1}, {0, 2, 6, 7, 8});
  require_ok(model->backward(input, {1, 2, 4, 8}));
  require_ok(model->backward(with_capacity(input, largest_small_batch + 1), {16, 32, 64, 128}));
  Floats row(1);
  require_ok(model->read_rows(0, last, row));
  REQUIRE(row[0] == -(1 + 4 + 4) * 17);
  require_ok(model->read_rows(0, 0, row));
  REQUIRE(row[0] == -(1 + 4) * 17);
  require_same_bits(rows_of(*model, 1), {0, -2 * 17});
}

TEST_CASE("one very long bag among many empty ones") {
  std::vector<tbe::Table> tables{{"a", 2000, 2}};
  tables[0].padding_row = 9;
  Trial trial(tbe::Layout(tables, {0, 0}), pooled_by(GENERATE("sum", "mean")));
  const std::size_t bags = largest_small_batch + GENERATE(0U, 2U);
  std::vector<int> lengths(bags);
  lengths[1] = 3;
  lengths[700] = 5000;
  lengths[701] = lengths[bags / 2 + 33] = lengths[bags - 1] = 1;
  trial.check_backward(bags_of_lengths(trial, lengths));
}

TEST_CASE("offsets that make features overlap fail the step, whatever the batch's size") {
  const std::int64_t ids = GENERATE(3000, 9000);
  Trial trial(layout_of({2, 2, 2}, 3));
  const Floats gradient(12, 1);
  for (const Ints& offsets : {Ints{0, 5, ids, 0, 0, 7, ids}, Ints{0, ids, ids / 2, ids, ids, ids, ids}}) {
    const tbe::Status status = trial->backward(Input(Ints(static_cast<std::size_t>(ids), 1), offsets), gradient);
    require_error(status, tbe::Code::bad_offsets, {});
    REQUIRE(status.fault().bag == (offsets[1] == 5 ? 2 : 1));
    trial.check_tables();
  }
  trial.check_backward(trial.random.batch(trial->layout()));
}

TEST_CASE("a gradient too large for a core's cache, up to the last ids of the batch, which name no row") {
  Trial trial(layout_of({GENERATE(64, 136)}, 3000));
  Input input = bags_of_lengths(trial, std::vector<int>(4100, 1));
  std::fill(input.indices.end() - 20, input.indices.end(), -1);
  if (GENERATE(false, true)) input.weights = trial.random.values(input.indices.size());
  trial.check_backward(input);
}

TEST_CASE("rows that lie pages apart, in numbers around those whose pages a CPU requests at once") {
  Trial trial(layout_of({40}, 4000));
  Input input({}, {0});
  for (std::int64_t left = GENERATE(64, 65, 128, 129); left > 0; --left) input.indices.push_back(left * 31);
  input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  trial.check_backward(input);
}

const std::vector<int> widths_at_limits{64, 65, 127, 128, 129, 256, 260, 512, 513, 768, 1023, 1024, 1025};
const std::vector<std::size_t> short_runs{1, 2, 3, 4, 5, 0, 9, 1};

TEST_CASE("widths on both sides of each form of the update") {
  Spec spec = trained_by("rowwise_adagrad");
  spec.settings.max_norm = 9;
  Trial trial(layout_of(widths_at_limits, 8), spec);
  Input input = rows_hit(trial, short_runs);
  input.weights = trial.random.values(input.indices.size());
  trial.check_backward(input);
}

TEST_CASE("those widths with state for each weight, and in 16 bits", "[every model]") {
  Trial trial(layout_of(widths_at_limits, 8),
              GENERATE(trained_by("lamb"), stored_as("fp16").with(&Spec::optimizer, "adam"),
                       stored_as("bf16").with(&Spec::values, "fp16")));
  trial.check_backward(rows_hit(trial, short_runs));
}

TEST_CASE("those widths in a sparse gradient") {
  Trial trial(layout_of(widths_at_limits, 8));
  const Input input = rows_hit(trial, short_runs);
  const Floats gradient = trial.gradient_for(input);
  require_ok(trial->sparse_backward(input, gradient, 0));
  require_ok(trial->apply({0}));
  trial.reference.backward(input, gradient);
  trial.check_tables();
}

TEST_CASE("hot rows whose pieces fill a warp, or leave part of one") {
  const int dim = GENERATE(3, 16, 24, 132, 1028);
  const auto piece = static_cast<std::size_t>(std::max(64, dim + 4));  // On the CPU. On CUDA a piece has 32 ids.
  Trial trial(layout_of({dim}, 8), Spec{}.with(&Spec::settings, Settings{0x1p-6F}));
  trial.check_backward(
      rows_hit(trial, {2 * piece - 1, 2 * piece, 1, (dim > 100 ? 2 : 33) * piece + 5, 31, 32, 33, 63}));
}

TEST_CASE("a hot row has the same bits wherever its run lies, with one, two or three levels of pieces") {
  const std::size_t hits = GENERATE(95U, 1023U, 1024U, 2085U, 32768U + 1057U);
  const auto trained = [&](std::size_t earlier) {
    Trial trial(layout_of({5}, 3), Spec{}.with(&Spec::settings, Settings{0x1p-12F}));
    Input input(Ints(earlier, 0), {0});
    input.indices.resize(earlier + hits, 1);
    for (std::size_t bag = 1; bag <= 50; ++bag)
      input.offsets.push_back(static_cast<std::int64_t>(earlier + hits * bag / 50));
    const Floats gradient = Random().rough_values(250);
    require_ok(trial->backward(input, gradient));
    trial.reference.backward(input, gradient);
    trial.check_tables();
    Floats row(5);
    require_ok(trial->read_rows(0, 1, row));
    return row;
  };
  require_same_bits(trained(0), trained(45));
}

TEST_CASE("sparse gradients merge in any order, over many tables and many entries") {
  const int tables = GENERATE(255, 256);
  std::vector<tbe::Table> list(static_cast<std::size_t>(tables), {"short", 3, 2});
  list[7].rows = GENERATE(200, 900);
  Trial trial{tbe::Layout(list)};
  Entries entries;
  RowGradients total;
  for (entries.count = 0; entries.count < 9000; ++entries.count) {
    const int table = entries.tables.emplace_back(trial.random.one_in(2) ? 7 : trial.random.below(tables));
    Doubles& sum = total[{table, entries.rows.emplace_back(trial.random.below(trial->layout().table(table).rows))}];
    sum.resize(2);
    for (double& column : sum) column += entries.values.emplace_back(trial.random.values(1)[0]);
  }
  require_ok(trial->apply_entries(entries));
  trial.reference.apply(total);
  trial.check_tables();
}

}  // namespace
}  // namespace test
