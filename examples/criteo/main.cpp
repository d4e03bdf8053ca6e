// Trains a click model on a log in Criteo's format, and scores it on the log's last fifth.
#include <cstdint>
#include <cstdio>
#include <memory>

#include "common/command_line.hpp"
#include "common/progress.hpp"
#include "common/run_main.hpp"
#include "criteo/click_log.hpp"
#include "criteo/click_model.hpp"
#include "criteo/embeddings.hpp"
#include "criteo/generated_log.hpp"
#include "criteo/position.hpp"

namespace example {
namespace {

constexpr std::size_t generated_size = 500'000;

struct Settings {
  std::optional<std::string> path;
  std::optional<std::string> save;
  int dim = 8;
  std::size_t epochs = 1;
  std::optional<std::size_t> stop_after;
  StepSettings steps;
  KeySettings keys;
  EmbeddingSettings tables;
};

Option checkpoint_option(const std::string& name, const std::string& help, std::optional<std::string>& target) {
  return {name, "FILE", help, [&target](const std::string& path) {
            require_checkpoints();
            target = path;
          }};
}

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  Command command{
      "Usage: tbe_criteo [OPTIONS] [FILE]\n\n"
      "Trains a factorisation machine on a click log, and prints its log loss on the last fifth.\n"
      "A line of FILE holds a label (0 or 1), 13 counts and 26 hexadecimal categories, with tabs,\n"
      "commas or semicolons between them. Without FILE, the log is generated.\n\n"
      "The combinations of optimizer and precision on each device:\n" +
          offered_combinations(),
      {name_option("device", "cpu or cuda", settings.tables.device),
       name_option("optimizer", "one of those above", settings.tables.optimizer),
       name_option("precision", "of the tables: fp32, fp16 or bf16", settings.tables.precision),
       number_option("dim", "width of a factor", settings.dim, {1, 128}),
       number_option("epochs", "passes over the training part", settings.epochs, {1, 1000}),
       number_option("batch-size", "samples in a step", settings.steps.batch_size, {1, 16384}),
       number_option("in-flight", "batches loaded and not yet trained on", settings.steps.in_flight, {1, 64}),
       optional_number_option("clip", "largest norm of a step's gradient", settings.steps.clip, {0, 100'000}),
       optional_number_option("lr", "learning rate, by default one that suits the optimizer", settings.tables.lr,
                              {0, 10}),
       number_option("seed", "seed of the tables and the generated log", settings.tables.seed, {0, UINT32_MAX}),
       optional_number_option("stop-after", "steps after which to stop", settings.stop_after, {1, UINT32_MAX}),
       checkpoint_option("save", "write a checkpoint after each epoch, and on stopping", settings.save),
       checkpoint_option("resume", "train on from a checkpoint", settings.tables.resume)}};
  add_key_options(command, settings.keys);
  settings.path = parse_command_line(command, argc, argv);
  return settings;
}

void train(Embeddings& tables, const ClickModel& model, Impressions training, const Settings& settings) {
  Position position(training.size(), settings.steps);
  if (settings.tables.resume) position.resume(*settings.tables.resume);
  std::size_t steps_left = settings.stop_after.value_or(SIZE_MAX);
  std::size_t in_flight = 0;
  Progress progress(settings.epochs * training.size() - position.done());
  for (std::size_t epoch = 0; epoch < settings.epochs && steps_left > 0; ++epoch) {
    Pass pass{model, {training.data() + position.done(), training.size() - position.done()}, settings.steps, true};
    pass.most_steps = steps_left;
    pass.on_batch = [&](std::size_t samples) {
      progress.advance(samples);
      position.advance(samples);
      --steps_left;
    };
    pass.on_stop = [&](std::size_t batches) {
      in_flight = batches;
      if (settings.save) tables.save(*settings.save, position.notes());
    };
    tables.run(pass);
    if (settings.save && position.done() == 0) tables.save(*settings.save, {});
  }
  progress.finish();
  if (in_flight > 0) std::printf("stopped after sample %zu; batches in flight: %zu\n", position.done(), in_flight);
}

void run(const Settings& settings) {
  const std::vector<Impression> log =
      settings.path ? read_click_log(*settings.path) : generate_click_log(generated_size, settings.tables.seed);
  const auto [training, held_out] = hold_out_last_fifth(log);
  std::printf("%s: %zu samples to train on, %zu held out\n",
              settings.path.value_or("no file given, so the log is generated, with planted structure").c_str(),
              training.size(), held_out.size());

  const ClickModel model(settings.dim, training, settings.keys);
  const std::unique_ptr<Embeddings> tables = make_embeddings(model.layout(), settings.tables);
  train(*tables, model, training, settings);
  if (model.keyed()) {
    tables->key_totals().print();
    tables->admissions().print();
  }

  const double loss = tables->run({model, held_out, settings.steps});
  std::printf("log loss of a constant: %.4f\n", model.constant_loss(held_out));
  std::printf("held-out log loss: %.4f\n", loss / static_cast<double>(held_out.size()));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_criteo", [&] { example::run(example::parse_settings(argc, argv)); });
}
