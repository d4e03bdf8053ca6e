// Times training beside a save in the background, against training alone and against a save that blocks.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <random>
#include <tbe/io/checkpoint.hpp>
#include <tbe/tbe.hpp>
#include <vector>

#include "stopwatch.hpp"

namespace {

using Trainer = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad>;

const char* const checkpoint = "saving.safetensors";
constexpr int table_count = 8;
constexpr int samples = 2048;
constexpr int bag_length = 4;

struct Workload {
  const char* name;
  std::int64_t rows;
  int dim;
  bool has_keys;
  bool is_skewed;  // An id's odds fall as 1 over its rank.
};

/// A trainer on one thread, with every row in use, and more batches than a save outlasts.
class Training {
 public:
  explicit Training(const Workload& work) : trainer_(layout_of(work), {}, tbe::Cpu(1)) {
    std::mt19937_64 random(1);
    for (int bag = 0; bag <= table_count * samples; ++bag) offsets_.push_back(bag * bag_length);
    output_.resize(std::size_t{samples} * static_cast<std::size_t>(trainer_.layout().total_dim()));
    gradient_.assign(output_.size(), 0.01F);
    batches_.assign(400, std::vector<std::int64_t>(static_cast<std::size_t>(offsets_.back())));
    for (std::int64_t first = 0; first < work.rows; first += samples * bag_length) {
      std::int64_t place = 0;
      for (std::int64_t& id : batches_[0]) id = (first + place++ % (samples * bag_length)) % work.rows;
      trainer_.backward({batches_[0], offsets_}, gradient_);
    }
    for (std::vector<std::int64_t>& batch : batches_) {
      for (std::int64_t& id : batch) {
        const double unit = std::uniform_real_distribution<>()(random);
        const auto rows = static_cast<double>(work.rows);
        id = static_cast<std::int64_t>(work.is_skewed ? std::pow(rows, unit) : rows * unit) * 48271 % work.rows;
      }
    }
  }

  const Trainer& trainer() const { return trainer_; }

  double time_step() {
    const tbe::Batch<std::int64_t> batch{batches_[steps_++ % batches_.size()], offsets_};
    return milliseconds_of([&] {
      trainer_.forward(batch, output_);
      trainer_.backward(batch, gradient_);
    });
  }

 private:
  static tbe::Layout layout_of(const Workload& work) {
    std::vector<tbe::Table> tables;
    for (int table = 0; table < table_count; ++table) {
      tables.emplace_back("table " + std::to_string(table), work.rows, work.dim);
      if (work.has_keys) tables.back().keys = tbe::Keys{};
    }
    return tbe::Layout(tables);
  }

  Trainer trainer_;
  std::vector<std::vector<std::int64_t>> batches_;
  std::vector<int> offsets_;
  std::vector<float> output_;
  std::vector<float> gradient_;
  std::size_t steps_ = 0;
};

void time_round(const char* name, Training& training) {
  constexpr int steps_alone = 50;
  const double blocking = milliseconds_of([&] { tbe::save(training.trainer(), checkpoint); });
  double alone = 0;
  for (int step = 0; step < steps_alone; ++step) alone += training.time_step() / steps_alone;
  tbe::PendingSave saving;
  const double call = milliseconds_of([&] { saving = tbe::begin_save(training.trainer(), checkpoint); });
  double total = call;
  double longest = 0;
  int steps = 0;
  for (; !saving.done(); ++steps) {
    const double time = training.time_step();
    total += time;
    longest = std::max(longest, time);
  }
  saving.wait();
  std::printf("%s: save %.0f ms; of that, begin_save %.3f and the longest pause %.3f; speed %.2f for %.0f ms\n", name,
              blocking, call / blocking, (longest - alone) / blocking, steps * alone / total, total);
}

}  // namespace

/// Its file, of 1 GB, is in the current folder while it runs.
int main() try {
  for (const Workload& work :
       {Workload{"plain, skewed", 500'000, 64, false, true}, Workload{"plain, uniform", 500'000, 64, false, false},
        Workload{"keys, skewed", 500'000, 64, true, true},
        Workload{"narrow keys, skewed", 1'500'000, 16, true, true}}) {
    Training training(work);
    for (int round = 0; round < 3; ++round) time_round(work.name, training);
  }
  std::filesystem::remove(checkpoint);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
