#include "trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <tbe/error.hpp>

namespace test {

// Not inline: GCC and Clang name the static differently, and a program may have parts from both.
std::map<std::string, ModelFactory>& compiled_models() {
  static std::map<std::string, ModelFactory> models;
  return models;
}

namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Of one rounding to this type, to nearest or stochastically, on top of fp32 arithmetic.
double tolerance_of(const std::string& type) {
  if (type == "fp16") return 0x1p-10 + 2e-5;
  return type == "bf16" ? 0x1p-7 + 2e-5 : 2e-5;
}

}  // namespace

void require_ok(const tbe::Status& status) {
  INFO(status.message());
  REQUIRE(status.ok());
}

void require_error(const tbe::Status& status, tbe::Code code, const std::vector<std::string>& words) {
  const std::string message = status.message();
  INFO(message);
  REQUIRE(status.code() == code);
  REQUIRE(message.find('{') == std::string::npos);
  for (const std::string& word : words) {
    INFO("expected: " << word);
    REQUIRE(message.find(word) != std::string::npos);
  }
}

void require_close(const Floats& actual, const Doubles& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool close = std::isnan(expected[i])
                           ? std::isnan(actual[i])
                           : actual[i] == expected[i] ||
                                 (std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <=
                                                                    tolerance * std::max(1.0, std::abs(expected[i])));
    if (!close) FAIL("element " << i << " of " << actual.size() << " is " << actual[i] << ", not " << expected[i]);
  }
}

void require_same_bits(const Floats& actual, const Floats& expected) {
  const auto bits_of = [](float value) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
  };
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (bits_of(actual[i]) != bits_of(expected[i]))
      FAIL("element " << i << " is " << std::hexfloat << actual[i] << ", not " << expected[i]);
  }
}

tbe::Status creation(const tbe::Layout& layout, const Spec& spec) {
  try {
    make_model(layout, spec);
    return {};
  } catch (const tbe::Error& error) {
    return error.status();
  }
}

Floats look_up(Model& model, const Input& input) {
  tbe::Shape shape;
  require_ok(model.output_shape(input, shape));
  Floats output(shape.size(), not_a_number);
  require_ok(model.forward(input, output));
  return output;
}

Floats rows_of(Model& model, int table) {
  Floats values(static_cast<std::size_t>(model.layout().table(table).rows * model.layout().table(table).dim));
  require_ok(model.read_rows(table, 0, values));
  return values;
}

Floats snapshot(Model& model) {
  Floats all;
  for (int table = 0; table < model.layout().table_count(); ++table) {
    for (int slot = -1; slot < tbe::limits::state_slots; ++slot) {
      const Floats values = slot < 0 ? rows_of(model, table) : model.state(table, slot);
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  return all;
}

Trial::Trial(const tbe::Layout& layout, const Spec& spec, std::uint64_t seed)
    : random(seed), reference(layout, spec), spec_(spec), model_(make_model(layout, spec)) {
  for (int table = 0; table < layout.table_count(); ++table) {
    set_table(table, random.values(static_cast<std::size_t>(layout.table(table).rows * layout.table(table).dim)));
  }
}

void Trial::set_table(int table, const Floats& values) {
  require_ok(model_->write_rows(table, 0, values));
  reference.tables[static_cast<std::size_t>(table)].weights.assign(values.begin(), values.end());
}

void Trial::check_forward(const Input& input) {
  INFO("forward");
  require_close(look_up(*model_, input), reference.forward(input), tolerance_of(spec_.values));
}

void Trial::check_weight_gradient(const Input& input) {
  INFO("the weights' gradient");
  const Floats gradient = gradient_for(input);
  Floats output(input.indices.size(), not_a_number);
  require_ok(model_->weight_gradient(input, gradient, output));
  require_close(output, reference.weight_gradient(input, gradient), 1e-4);
}

void Trial::check_backward(const Input& input) {
  const Floats gradient = gradient_for(input);
  require_ok(model_->backward(input, gradient));
  if (input.offsets.size() > 1) reference.backward(input, gradient);
  check_tables();
}

void Trial::check_tables() {
  for (std::size_t table = 0; table < reference.tables.size(); ++table) {
    INFO("table " << table);
    ReferenceTable& expected = reference.tables[table];
    const bool decays = spec_.optimizer == "global_decay_adagrad";
    const Floats shown = rows_of(*model_, static_cast<int>(table));
    const Floats weights = decays ? model_->stored_weights(static_cast<int>(table)) : shown;
    require_close(weights, expected.weights, tolerance_of(spec_.table));
    const auto dim = static_cast<std::size_t>(model_->layout().tables()[table].dim);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (weights[i] != expected.weights[i] && expected.stepped_rows.count(i / dim) == 0)
        FAIL("row " << i / dim << " changed");
    }
    if (decays) {
      Doubles decayed(weights.begin(), weights.end());
      for (std::size_t i = 0; i < weights.size(); ++i)
        decayed[i] *= reference.share_left(table, static_cast<std::int64_t>(i / dim));
      require_close(shown, decayed);
    }
    expected.stepped_rows.clear();
    expected.weights.assign(weights.begin(), weights.end());
    for (std::size_t slot = 0; slot < expected.state.size(); ++slot) {
      INFO("state slot " << slot);
      const Floats state = model_->state(static_cast<int>(table), static_cast<int>(slot));
      require_close(state, expected.state.at(slot));
      expected.state.at(slot).assign(state.begin(), state.end());
    }
  }
  REQUIRE(model_->step_record().step == reference.step);
}

void Trial::check_step(const Input& input) {
  check_forward(input);
  if (spec_.pooling != "sequence" && !input.weights.empty()) check_weight_gradient(input);
  check_backward(input);
}

}  // namespace test
