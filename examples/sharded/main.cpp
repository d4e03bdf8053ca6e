// Trains the click model of tbe_criteo on several ranks. Each holds a shard of the tables and a slice of every batch.
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <tbe/tbe.hpp>

#include "common/batches.hpp"
#include "common/command_line.hpp"
#include "common/progress.hpp"
#include "common/run_main.hpp"
#include "criteo/click_log.hpp"
#include "criteo/click_model.hpp"
#include "criteo/embeddings.hpp"
#include "criteo/generated_log.hpp"
#include "criteo/optimizers.hpp"
#include "sharded/checkpoints.hpp"
#include "sharded/exchange.hpp"

namespace example {
namespace {

constexpr std::size_t generated_size = 500'000;

struct Settings {
  std::optional<std::string> path;
  Sharding sharding = Sharding::table;
  int dim = 8;
  std::size_t epochs = 1;
  std::size_t batch_size = 128;
  int threads = 1;
  std::optional<std::int64_t> memory_mib;
  std::optional<std::string> resume;
  std::optional<std::string> save;
  KeySettings keys;
  EmbeddingSettings tables;
};

Option folder_option(const std::string& name, const std::string& help, std::optional<std::string>& target) {
  return {name, "DIR", help, [name, &target](const std::string& text) {
            if (!built_with_checkpoints) throw std::runtime_error("--" + name + " needs a build with nlohmann/json");
            if (text.empty()) throw std::runtime_error("--" + name + " takes a folder, not ''");
            target = text;
          }};
}

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  std::string sharding = "table";
  Command command{
      "Usage: mpirun -n RANKS tbe_sharded [OPTIONS] [FILE]\n\n"
      "Trains tbe_criteo's model with its tables spread over the ranks, and prints its log loss on the last\n"
      "fifth of the log. Every rank reads FILE. Without one, the log is generated.",
      {name_option("sharding", "table, to place whole tables, or row, to split each", sharding),
       number_option("dim", "width of a factor", settings.dim, {1, 128}),
       number_option("epochs", "passes over the training part", settings.epochs, {0, 1000}),
       number_option("batch-size", "samples in a step, over all ranks", settings.batch_size, {1, 16384}),
       optional_number_option("lr", "learning rate of row-wise Adagrad", settings.tables.lr, {0, 10}),
       number_option("seed", "seed of the tables and the generated log", settings.tables.seed, {0, UINT32_MAX}),
       folder_option("resume", "start from a save by any number of ranks", settings.resume),
       folder_option("save", "save each rank's shard after training", settings.save),
       number_option("threads", "of each rank", settings.threads, {1, 1024}),
       optional_number_option("memory", "MiB that a rank has for tables and state", settings.memory_mib,
                              {1, 1 << 24})}};
  add_key_options(command, settings.keys);
  settings.path = parse_command_line(command, argc, argv);
  settings.sharding = sharding_named(sharding);
  return settings;
}

ShardPlan make_plan(const tbe::Layout& layout, const Settings& settings, int ranks) {
  PlanRequest request{settings.sharding, ranks};
  request.lookups.assign(static_cast<std::size_t>(layout.feature_count()), 1);
  if (settings.memory_mib) request.memory_bytes = *settings.memory_mib << 20;
  return {layout, request};
}

/// One rank's part of the model. Its calls take the batch of all ranks.
class Trainer {
 public:
  Trainer(const ClickModel& model, const Settings& settings, const World& world)
      : model_(model),
        world_(world),
        plan_(make_plan(model.layout(), settings, world.size())),
        exchange_(plan_, world),
        tables_(plan_.shard(world.rank()).layout, make_optimizer<tbe::RowwiseAdagrad>(settings.tables.lr),
                tbe::TrainingOptions{tbe::Bounds::fail, settings.tables.seed, {}}, tbe::Cpu(settings.threads)) {
    tables_.initialize(initial_values);
  }

  const ShardPlan& plan() const { return plan_; }
  ShardTables& tables() { return tables_; }

  /// The sum over this rank's slice.
  double loss(Impressions batch, bool trains = false) {
    const auto start_of = [&](int rank) { return batch.size() * std::size_t(rank) / std::size_t(world_.size()); };
    const Impressions own(batch.data() + start_of(world_.rank()),
                          start_of(world_.rank() + 1) - start_of(world_.rank()));
    model_.fill_bags(own, bags_);
    const tbe::Batch<std::int64_t> shard_batch = exchange_.send_ids(bags_);
    shard_values_.resize(tables_.output_shape(shard_batch).size());
    if (trains) {
      tables_.prefetch(shard_batch, planned_);
      tables_.forward(planned_, shard_values_);
    } else {
      tables_.forward(shard_batch, shard_values_);
    }
    exchange_.send_pooled(shard_values_, pooled_);
    const double sum = model_.loss_and_gradient(own, pooled_, gradient_);
    if (!std::isfinite(sum)) throw std::runtime_error("training diverged; try a lower --lr");
    return sum;
  }

  void step(Impressions batch) {
    loss(batch, true);
    exchange_.send_gradient(gradient_, shard_values_);
    tables_.backward(planned_, shard_values_);
  }

 private:
  ClickModel model_;
  const World& world_;
  ShardPlan plan_;
  Exchange exchange_;
  ShardTables tables_;
  Bags bags_;
  tbe::PlanBuffer planned_;
  std::vector<float> shard_values_;  // The shard's output, and then its gradient.
  std::vector<float> pooled_;
  std::vector<float> gradient_;
};

/// Ranks that differ in any of these would wait for each other for ever, or exchange nonsense.
void require_agreement(const Settings& settings, std::size_t log_size, const World& world) {
  const std::pair<const char*, std::int64_t> figures[] = {{"the size of the log", log_size},
                                                          {"--sharding", static_cast<int>(settings.sharding)},
                                                          {"--dim", settings.dim},
                                                          {"--epochs", settings.epochs},
                                                          {"--batch-size", settings.batch_size},
                                                          {"the use of --keys", settings.keys.used ? 1 : 0},
                                                          {"--capacity", settings.keys.capacity},
                                                          {"--admit-after", settings.keys.admit_after},
                                                          {"--memory", settings.memory_mib.value_or(0)},
                                                          {"the use of --resume", settings.resume ? 1 : 0},
                                                          {"the use of --save", settings.save ? 1 : 0}};
  for (const auto& figure : figures) {
    const std::int64_t first = world.all_gather(figure.second).front();
    world.together([&] {
      if (figure.second == first) return;
      throw std::runtime_error(std::string(figure.first) + " is " + std::to_string(figure.second) + " here, but " +
                               std::to_string(first) + " on rank 0");
    });
  }
}

void print_memory(const ShardPlan& plan, const World& world) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const std::vector<std::int64_t> peak_kib = world.all_gather(usage.ru_maxrss);
  for (int rank = 0; world.rank() == 0 && rank < world.size(); ++rank) {
    const Shard& shard = plan.shard(rank);
    std::printf("rank %d: %d tables, %.1f MiB with their state; peak resident memory %.1f MiB\n", rank,
                shard.layout.table_count(), static_cast<double>(shard.load.bytes) / (1 << 20),
                static_cast<double>(tbe::Span(peak_kib)[rank]) / 1024);
  }
}

void print_keys(const ShardTables& tables, const World& world) {
  KeyTotals totals = key_totals_of(tables);
  for (std::int64_t* figure : {&totals.held, &totals.evicted, &totals.refused, &totals.bytes}) {
    const std::vector<std::int64_t> by_rank = world.all_gather(*figure);
    *figure = std::accumulate(by_rank.begin(), by_rank.end(), std::int64_t{0});
  }
  if (world.rank() == 0) totals.print();
}

void run(const Settings& settings, const World& world) {
  std::vector<Impression> log;
  world.together([&] {
    if (settings.threads > 1 && !world.allows_threads())
      throw std::runtime_error("--threads needs an MPI that grants MPI_THREAD_FUNNELED, and this one does not");
    log = settings.path ? read_click_log(*settings.path) : generate_click_log(generated_size, settings.tables.seed);
  });
  require_agreement(settings, log.size(), world);
  const auto [training, held_out] = hold_out_last_fifth(log);
  const bool prints = world.rank() == 0;
  if (prints) {
    std::printf("%s: %zu samples to train on, %zu held out\n",
                settings.path.value_or("no file given, so the log is generated, with planted structure").c_str(),
                training.size(), held_out.size());
  }

  const ClickModel model(settings.dim, training, settings.keys);
  std::optional<Trainer> trainer;
  world.together([&] { trainer.emplace(model, settings, world); });
  if constexpr (built_with_checkpoints) {
    if (settings.resume) load_shards(trainer->tables(), *settings.resume, world);
    if (settings.tables.lr) trainer->tables().set_learning_rate(*settings.tables.lr);  // Not the saved one.
  }
  Progress progress(settings.epochs * training.size());
  for (std::size_t epoch = 0; epoch < settings.epochs; ++epoch) {
    for_each_batch(training, settings.batch_size, [&](Impressions batch) {
      trainer->step(batch);
      if (prints) progress.advance(batch.size());
    });
  }
  if (prints) progress.finish();
  if (model.keyed()) print_keys(trainer->tables(), world);
  if constexpr (built_with_checkpoints) {
    if (settings.save) save_shards(trainer->tables(), trainer->plan().model(), *settings.save, world);
  }

  double loss = 0;
  for_each_batch(held_out, settings.batch_size, [&](Impressions batch) { loss += trainer->loss(batch); });
  loss = world.sum(loss);
  print_memory(trainer->plan(), world);
  if (!prints) return;
  std::printf("log loss of a constant: %.4f\n", model.constant_loss(held_out));
  std::printf("held-out log loss: %.4f\n", loss / static_cast<double>(held_out.size()));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_sharded", [&] {
    const example::Settings settings = example::parse_settings(argc, argv);
    return example::World::run("tbe_sharded", [&](const example::World& world) { example::run(settings, world); });
  });
}
