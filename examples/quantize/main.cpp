// Trains the click model, serves it in every row format, trains further, and publishes only the rows that changed.
#include <algorithm>
#include <cstdio>
#include <tbe/tbe.hpp>

#include "common/batches.hpp"
#include "common/command_line.hpp"
#include "common/progress.hpp"
#include "common/run_main.hpp"
#include "criteo/click_log.hpp"
#include "criteo/click_model.hpp"
#include "criteo/generated_log.hpp"
#include "criteo/optimizers.hpp"

namespace example {
namespace {

using Trained = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad>;
using Served = tbe::QuantizedBags<std::int64_t>;

constexpr std::size_t batch_size = 128;

struct Settings {
  std::optional<std::string> path;
  int dim = 32;
  std::size_t samples = 200'000;
};

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  const Command command{
      "Usage: tbe_quantize [OPTIONS] [FILE]\n\n"
      "Trains tbe_criteo's click model, and prints its size and held-out log loss in each row format. It then\n"
      "trains further, and updates the int4 model in place with the rows that changed.\n"
      "Without FILE, the log is generated.",
      {number_option("dim", "width of a factor", settings.dim, {1, 128}),
       number_option("samples", "size of the generated log", settings.samples, {100, 10'000'000})}};
  settings.path = parse_command_line(command, argc, argv);
  return settings;
}

class Scorer {
 public:
  explicit Scorer(const ClickModel& model) : model_(model) {}

  void train(Trained& tables, Impressions samples) {
    Progress progress(samples.size());
    for_each_batch(samples, batch_size, [&](Impressions batch) {
      loss(tables, batch);
      tables.backward(tbe::Batch<std::int64_t>{bags_.indices, bags_.offsets}, gradient_);
      progress.advance(batch.size());
    });
    progress.finish();
  }

  /// Trained and served tables are looked up alike.
  template <class Tables>
  double mean_loss(const Tables& tables, Impressions samples) {
    double sum = 0;
    for_each_batch(samples, batch_size, [&](Impressions batch) { sum += loss(tables, batch); });
    return sum / static_cast<double>(samples.size());
  }

 private:
  template <class Tables>
  double loss(const Tables& tables, Impressions samples) {
    model_.fill_bags(samples, bags_);
    const tbe::Batch<std::int64_t> batch{bags_.indices, bags_.offsets};
    pooled_.resize(tables.output_shape(batch).size());
    tables.forward(batch, pooled_);
    return model_.loss_and_gradient(samples, pooled_, gradient_);
  }

  ClickModel model_;
  Bags bags_;
  std::vector<float> pooled_;
  std::vector<float> gradient_;
};

Served quantized(Trained& trained, tbe::RowFormat format) {
  std::vector<tbe::RowFormat> formats;
  // A scale and a bias would make a row of one value longer, not shorter.
  for (const tbe::Table& table : trained.layout().tables())
    formats.push_back(table.dim == 1 && format >= tbe::RowFormat::int8 ? tbe::RowFormat::fp16 : format);
  Served served(trained.layout(), formats);
  tbe::publish(trained, served);
  return served;
}

bool same_bytes(const Served& first, const Served& second) {
  for (int table = 0; table < first.layout().table_count(); ++table) {
    const tbe::MatrixView<std::byte> rows = first.memory(table).rows;
    if (!std::equal(rows.row(0), rows.row(rows.rows), second.memory(table).rows.data)) return false;
  }
  return true;
}

void run(const Settings& settings) {
  const std::vector<Impression> log =
      settings.path ? read_click_log(*settings.path) : generate_click_log(settings.samples, 1);
  const auto [training, held_out] = hold_out_last_fifth(log);
  const auto [earlier, later] = hold_out_last_fifth(training);
  std::printf("%s: %zu samples to train on, then %zu more, and %zu held out\n",
              settings.path.value_or("no file given, so the log is generated").c_str(), earlier.size(), later.size(),
              held_out.size());

  const ClickModel model(settings.dim, training);
  tbe::TrainingOptions options;
  options.track_changes = true;
  Trained trained(model.layout(), make_optimizer<tbe::RowwiseAdagrad>({}), options);
  trained.initialize(initial_values);
  Scorer scorer(model);
  scorer.train(trained, earlier);

  std::printf("format        MB  held-out log loss\n");
  for (const char* name : {"fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"}) {
    const Served served = quantized(trained, *tbe::row_format_named(name));
    std::printf("%-6s%10.1f  %.4f\n", name, static_cast<double>(served.table_bytes()) / 1e6,
                scorer.mean_loss(served, held_out));
  }

  Served served = quantized(trained, tbe::RowFormat::int4);
  scorer.train(trained, later);
  tbe::publish(trained, served);
  if (!same_bytes(served, quantized(trained, tbe::RowFormat::int4)))
    throw std::runtime_error("the served tables differ from a full requantization");
  std::printf("the served int4 tables equal a full requantization, byte for byte\n");
  std::printf("held-out log loss: %.4f\n", scorer.mean_loss(served, held_out));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_quantize", [&] { example::run(example::parse_settings(argc, argv)); });
}
