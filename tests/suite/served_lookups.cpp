// Lookups in quantized and pruned tables.
#include <algorithm>
#include <cmath>
#include <limits>

#include "../support/served.hpp"
#include "../support/trial.hpp"

namespace test {
namespace {

using tbe::RowFormat;

const Spec mean_of_halves = pooled_by("mean").with(&Spec::index, "int64").with(&Spec::values, "fp16");
const Spec sequence_of_bfloats = pooled_by("sequence").with(&Spec::values, "bf16");

/// The formats take turns. Rows get any padding and any address that their format allows.
ServedModel random_model(const tbe::Layout& layout, const std::vector<RowFormat>& formats, Random& random) {
  ServedModel model{layout, {}};
  for (const tbe::Table& shape : layout.tables()) {
    const RowFormat format = formats[model.tables.size() % formats.size()];
    const tbe::Fp8Format fp8 =
        random.one_in(2) ? tbe::Fp8Format{} : tbe::Fp8Format{2 + random.below(4), random.below(16)};
    const tbe::RowEncoding encoding{format, shape.dim, random.one_in(2) ? 1 : 2 << random.below(5), fp8};
    const std::size_t unit = format == RowFormat::fp32 ? 4 : (format < RowFormat::fp8 ? 2 : 1);
    Floats values = random.rough_values(tbe::Shape{shape.rows, shape.dim}.size());
    if (format == RowFormat::fp8) {
      const auto top_code = static_cast<std::uint8_t>(127 - (128 >> fp8.exponent_bits));
      const auto largest = static_cast<float>(reference_decode({format, 1, 1, fp8}, {top_code})[0]);
      for (float& value : values) value = std::clamp(value, -largest, largest);
    }
    model.tables.push_back(
        {encoding, encoded(encoding, values), random.one_in(2) ? 0 : unit * random.below(std::size_t{8})});
  }
  return model;
}

/// Keeps the first half of a table's rows, and sends each id to one of them or to none.
void prune(ServedTable& table, std::int64_t rows, Random& random) {
  table.rows.resize(static_cast<std::size_t>(rows / 2 * table.encoding.stride()));
  table.wide_remapping = random.one_in(2);
  for (std::int64_t id = 0; id < rows; ++id)
    table.remapping.push_back(rows < 2 || random.one_in(3) ? -1 : random.below(rows / 2));
}

/// A pruned row adds nothing and holds no maximum, but counts in a mean.
Reference reference_of(const ServedModel& model) {
  Reference reference(model.layout, model.spec);
  for (std::size_t number = 0; number < model.tables.size(); ++number) {
    const ServedTable& table = model.tables[number];
    const Doubles stored = reference_decode(table.encoding, table.rows);
    Doubles& weights = reference.tables[number].weights;
    if (table.remapping.empty()) weights = stored;
    const int dim = table.encoding.dim;
    std::int64_t id = 0;
    for (const std::int64_t row : table.remapping) {
      if (row >= 0) std::copy_n(stored.begin() + row * dim, dim, weights.begin() + id * dim);
      if (row < 0) reference.tables[number].pruned_rows.insert(id);
      ++id;
    }
  }
  return reference;
}

tbe::Status look_up(const ServedModel& model, const Input& input, Floats& output) {
  output.assign(Reference(model.layout, model.spec).output_size(input), std::numeric_limits<float>::quiet_NaN());
  return served_lookups().at(model.spec.name())(model, input, output);
}

void check_lookup(const ServedModel& model, const Input& input) {
  Floats output;
  require_ok(look_up(model, input, output));
  const double rounding = model.spec.values == "fp32" ? 0 : (model.spec.values == "fp16" ? 0x1p-11 : 0x1p-8);
  require_close(output, reference_of(model).forward(input), rounding + 2e-5);
}

void check_random_models(const Spec& spec) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const int one_dim = 1 + random.below(150);
    std::vector<tbe::Table> tables;
    std::vector<int> features;
    for (int number = 0; number < 7; ++number) {
      const int dim = random.one_in(3) ? 32 << random.below(3) : 1 + random.below(150);
      tables.emplace_back("table", 1 + random.below(30), spec.pooling == "sequence" ? one_dim : dim);
      if (random.one_in(4)) tables.back().padding_row = 0;
      features.insert(features.end(), {number, random.below(7)});
    }
    ServedModel model = random_model({tables, features}, all_formats, random);
    model.spec = spec.with(&Spec::threads, 1 + random.below(3));
    for (std::size_t number = 0; number < tables.size(); ++number) {
      if (random.one_in(3)) prune(model.tables[number], tables[number].rows, random);
    }
    const BatchShape shape{4, random.one_in(4) ? 70 : 9, random.one_in(2), random.below(3), true};
    if (spec.pooling == "mixed") model.spec.poolings = random.poolings(model.layout, shape.longest_bag);
    check_lookup(model, random.batch(model.layout, shape));
  }
}

TEST_CASE("every row format at every narrow width, and at wide ones") {
  std::vector<int> dims{63, 64, 65, 100, 127, 128, 129, 256, 2051, 4100};
  for (int dim = 1; dim <= 41; ++dim) dims.push_back(dim);
  Random random;
  for (const RowFormat format : all_formats) {
    INFO(tbe::name_of(format));
    const ServedModel model = random_model(layout_of(dims, 3), {format}, random);
    check_lookup(model, random.batch(model.layout, {3, 4}));
    check_lookup(model, random.batch(model.layout, {2, 4, true}));
  }
}

TEST_CASE("random served models: sums") { check_random_models({}); }
TEST_CASE("random served models: means and sequences", "[every model]") {
  check_random_models(mean_of_halves);
  check_random_models(sequence_of_bfloats);
}

TEST_CASE("random served models: a pooling for each feature", "[every model]") {
  check_random_models(pooled_by("mixed"));
}

TEST_CASE("served maxima and padded sequences in every format, at narrow and wide widths", "[every model]") {
  const tbe::Layout layout = layout_of({1, 2, 3, 7, 8, 9, 15, 16, 17, 32, 33, 64, 100, 128, 2051, 4100}, 5);
  Random random;
  for (const RowFormat format : all_formats) {
    for (const char* pooling : {"max", "sequence"}) {
      INFO(tbe::name_of(format) << ", " << pooling);
      ServedModel model = random_model(layout, {format}, random);
      model.spec = pooled_by("mixed").with(&Spec::poolings, std::vector<Pooled>(layout.tables().size(), {pooling, 4}));
      check_lookup(model, random.batch(layout, {2, 4}));
    }
  }
}

TEST_CASE("served sequences at narrow and wide widths", "[every model]") {
  Random random;
  for (const int dim : {1, 3, 5, 8, 16, 17, 2051}) {
    ServedModel model = random_model(layout_of(std::vector<int>(7, dim), 3), all_formats, random);
    model.spec = sequence_of_bfloats;
    check_lookup(model, random.batch(model.layout, {2, 3, false, 0, true}));
  }
}

TEST_CASE("integer rows are summed in fp32, whatever their scale") {
  const tbe::RowEncoding form{RowFormat::int8, 4};
  ServedModel model{layout_of({4}, 2),
                    {{form, from_hex("062200bc005580ff"
                                     "005c0000000102ff")}}};
  Floats output;
  require_ok(look_up(model, {{0, 1}, {0, 1, 2}}, output));
  require_close(output, {-1, -0.000015, 0.505859, 1.999954, 0, 256, 512, 65280}, 1e-6);
}

TEST_CASE("every fp8 code is looked up as its value") {
  Bytes codes(256);
  for (std::size_t code = 0; code < codes.size(); ++code) codes[code] = static_cast<std::uint8_t>(code);
  const ServedModel model{layout_of({256}, 1), {{{RowFormat::fp8, 256}, codes}}};
  Floats output;
  require_ok(look_up(model, {{0}, {0, 1}}, output));
  require_close(output, reference_decode(model.tables[0].encoding, codes), 0);
  REQUIRE(Floats{output[0x38], output[0xc4], output[0x01], output[0x7f]} == Floats{1, -3, 0x1p-9F, 480});
}

TEST_CASE("a served lookup gives the same bits at any alignment and on any threads") {
  Random random;
  ServedModel model = random_model(layout_of({24, 40, 64, 128, 128, 64, 32}, 50), all_formats, random);
  const Input input = random.batch(model.layout, {60, 30, true});
  Floats first;
  Floats second;
  require_ok(look_up(model, input, first));
  model.spec.threads = 3;
  for (ServedTable& table : model.tables) table.lead += table.encoding.format < RowFormat::fp8 ? 4 : 1;
  require_ok(look_up(model, input, second));
  require_same_bits(second, first);
}

TEST_CASE("bad ids and bad remappings in served tables") {
  Random random;
  ServedModel model = random_model(layout_of({5, 9}, 6, {1, 0, 1}), {RowFormat::int4}, random);
  model.tables[1].rows.resize(2 * static_cast<std::size_t>(model.tables[1].encoding.stride()));
  model.tables[1].remapping = {1, -1, 0, -1, 2, -5};
  Floats output;
  require_error(look_up(model, {{0, 6, 1}, {0, 1, 2, 3}}, output), tbe::Code::bad_id, {"feature 1", "id 6", "6 rows"});
  require_error(look_up(model, {{0, 5, 6}, {0, 1, 2, 3}}, output), tbe::Code::bad_id, {"feature 2", "id 6", "6 rows"});
  require_error(look_up(model, {{0, 5, 4}, {0, 1, 2, 3}}, output), tbe::Code::bad_id, {"feature 2", "id 2", "2 rows"});
  require_error(look_up(model, {{5, 5, 2}, {0, 1, 2, 3}}, output), tbe::Code::bad_id, {"feature 0", "id -5"});

  Input skipping({4, 0, 7, 2, -9}, {0, 2, 3, 5});
  skipping.bounds = tbe::Bounds::skip;
  Floats expected;
  require_ok(look_up(model, skipping, output));
  require_ok(look_up(model, {{0, 2}, {0, 1, 1, 2}}, expected));
  require_same_bits(output, expected);
}

TEST_CASE("served memory that does not fit its table is refused") {
  Random random;
  ServedModel model = random_model(layout_of({4}, 6), {RowFormat::fp32}, random);
  Floats output;
  const auto refuses = [&](const std::string& words) {
    require_error(look_up(model, {{0}, {0, 1}}, output), tbe::Code::invalid_argument, {"table 0", words});
  };
  model.tables[0].lead = 2;
  refuses("multiples of 4");
  model.tables[0].remapping = {0, 1};
  refuses("its remapping has 2");
  model.tables[0] = {{RowFormat::int8, 3}, Bytes(42)};
  refuses("takes 8 bytes as int8");
  model.tables[0] = {{RowFormat::int8, 4}, Bytes(40)};
  refuses("its memory has 5");
}

}  // namespace
}  // namespace test
