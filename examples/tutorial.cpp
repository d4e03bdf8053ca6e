#include <cmath>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <tbe/io/delta.hpp>
#include <tbe/tbe.hpp>
#include <vector>

namespace {

void expect(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("it is not true that " + claim);
}

using Trainer = tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Cpu>;
using Batch = tbe::Batch<std::int32_t>;

constexpr int dim = 16;
enum TableNumber { user_table, item_table };
enum Feature { user, viewed, cart };

Trainer make_trainer() {
  const tbe::Layout layout({{"user", 1000, dim}, {"item", 5000, dim}}, {user_table, item_table, item_table});
  tbe::RowwiseAdagrad adagrad;
  adagrad.lr = 0.1F;
  tbe::TrainingOptions options;
  options.track_changes = true;  // Deltas need to know which rows training has changed.
  return {layout, adagrad, options};
}

struct Samples {
  std::vector<std::int32_t> indices;
  std::vector<std::int32_t> offsets;
  std::vector<float> labels;  // 1 if the user bought the cart.

  Batch batch() const { return {indices, offsets}; }
};

// Users {7} {42}, viewed items {3, 9} {}, and carts {9} {100, 4999}.
Samples monday() { return {{7, 42, 3, 9, 9, 100, 4999}, {0, 1, 2, 4, 4, 5, 7}, {1, 0}}; }

// User 42 comes back, views nothing, and buys items 100 and 4999 after all.
Samples tuesday() { return {{42, 100, 4999}, {0, 1, 1, 3}, {1}}; }

// A matrix with a row for each sample, laid out like the output of a lookup.
struct Pooled {
  tbe::Layout layout;
  std::vector<float> values;

  float& at(std::size_t sample, Feature feature, int column) {
    const auto width = static_cast<std::size_t>(layout.total_dim());
    return values[sample * width + static_cast<std::size_t>(layout.column_of(feature) + column)];
  }
};

template <class Bags>
Pooled look_up(const Bags& bags, const Batch& batch) {
  Pooled pooled{bags.layout(), std::vector<float>(bags.output_shape(batch).size())};
  bags.forward(batch, pooled.values);
  return pooled;
}

void check_lookup(const Trainer& trainer) {
  Pooled pooled = look_up(trainer, monday().batch());
  const tbe::MatrixView<float> items = trainer.memory(item_table).weights;
  expect(pooled.at(0, viewed, 0) == items.row(3)[0] + items.row(9)[0], "a bag is the sum of its rows");
  expect(pooled.at(1, viewed, 0) == 0, "an empty bag gives zeros");

  Samples bad = monday();
  bad.indices[6] = 5000;
  const tbe::Status status = trainer.try_forward(bad.batch(), pooled.values);
  expect(status.code() == tbe::Code::bad_id, "an id outside its table is an error");
  std::printf("Refused: %s\n", status.message().c_str());
}

float probability(Pooled& pooled, std::size_t sample) {
  float logit = 0;
  for (int c = 0; c < dim; ++c)
    logit += pooled.at(sample, user, c) * (pooled.at(sample, viewed, c) + pooled.at(sample, cart, c));
  return 1 / (1 + std::exp(-logit));
}

void train(Trainer& trainer, const Samples& samples, int steps) {
  for (int step = 0; step < steps; ++step) {
    Pooled pooled = look_up(trainer, samples.batch());
    Pooled gradient{trainer.layout(), std::vector<float>(pooled.values.size())};
    for (std::size_t s = 0; s < samples.labels.size(); ++s) {
      const float error = probability(pooled, s) - samples.labels[s];  // The log loss's gradient by the logit.
      for (int c = 0; c < dim; ++c) {
        gradient.at(s, user, c) = error * (pooled.at(s, viewed, c) + pooled.at(s, cart, c));
        gradient.at(s, viewed, c) = error * pooled.at(s, user, c);
        gradient.at(s, cart, c) = error * pooled.at(s, user, c);
      }
    }
    trainer.backward(samples.batch(), gradient.values);
  }
}

template <class Bags>
void check_predictions(const char* title, const Bags& bags, const Samples& samples) {
  Pooled pooled = look_up(bags, samples.batch());
  std::printf("%s:", title);
  for (std::size_t s = 0; s < samples.labels.size(); ++s) {
    std::printf(" %.2f", static_cast<double>(probability(pooled, s)));
    expect(std::abs(probability(pooled, s) - samples.labels[s]) < 0.05F, "the model predicts the labels");
  }
  std::printf("\n");
}

void save_and_resume(const Trainer& trainer, const std::string& checkpoint) {
  tbe::save(trainer, checkpoint);

  Trainer resumed = make_trainer();
  tbe::load(resumed, checkpoint);
  expect(resumed.step_record().step == trainer.step_record().step, "the count of steps is restored");
  expect(look_up(resumed, monday().batch()).values == look_up(trainer, monday().batch()).values,
         "the rows are restored");
}

using Server = tbe::QuantizedBags<std::int32_t, tbe::Sum, tbe::Cpu>;

std::vector<tbe::RowFormat> formats() { return {tbe::RowFormat::int8, tbe::RowFormat::int4}; }

Server start_server(const std::string& checkpoint) {
  Server server(tbe::inspect(checkpoint).layout, formats());
  tbe::load(server, checkpoint);
  return server;
}

void send_delta(Trainer& trainer, Server& server, const std::string& delta) {
  tbe::DeltaOptions options;
  options.formats = formats();
  tbe::save_delta(trainer, delta, options);  // In the training process.
  tbe::load_delta(server, delta);            // In the serving process.

  expect(server.version() == trainer.version(), "the server has caught up");
  expect(!tbe::try_load_delta(server, delta).ok(), "a delta cannot be applied twice");

  Server nearby(trainer.layout(), formats());
  tbe::publish(trainer, nearby);  // In the training process itself.
  expect(look_up(nearby, tuesday().batch()).values == look_up(server, tuesday().batch()).values, "both servers agree");
}

}  // namespace

int main() try {
  Trainer trainer = make_trainer();
  trainer.initialize(tbe::Uniform{-0.1F, 0.1F});
  check_lookup(trainer);

  train(trainer, monday(), 100);
  check_predictions("Trained on Monday", trainer, monday());
  save_and_resume(trainer, "tutorial.safetensors");

  Server server = start_server("tutorial.safetensors");
  check_predictions("Quantized", server, monday());

  train(trainer, tuesday(), 500);
  send_delta(trainer, server, "tutorial-delta.safetensors");
  check_predictions("Quantized, after Tuesday's delta", server, tuesday());
  return 0;
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}
