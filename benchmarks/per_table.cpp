// A step of one owner with a PerTable list, relative to that of an owner for each optimizer, on one thread.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <random>
#include <tbe/tbe.hpp>
#include <vector>

#include "timing.hpp"

namespace {

struct Sizes {
  int tables;  // Of each optimizer.
  std::int64_t rows;
  int batch_size;
  int bag_length;
};

/// An owner, with a batch of uniform ids and its output, which also serves as the gradient.
template <class Optimizer>
class Part {
 public:
  Part(const std::vector<int>& dims, const Optimizer& optimizer, const Sizes& sizes)
      : bags_(layout_of(dims, sizes.rows), optimizer, tbe::Cpu(1)) {
    bags_.initialize(tbe::Uniform{-1, 1});
    std::mt19937 engine(1);
    for (int bag = 0; bag < bags_.layout().table_count() * sizes.batch_size; ++bag) {
      for (int id = 0; id < sizes.bag_length; ++id)
        ids_.push_back(static_cast<std::int32_t>(static_cast<std::int64_t>(engine()) % sizes.rows));
      offsets_.push_back(static_cast<std::int32_t>(ids_.size()));
    }
    values_.resize(bags_.output_shape({ids_, offsets_}).size());
  }

  void step() {
    bags_.forward({ids_, offsets_}, values_);
    bags_.backward({ids_, offsets_}, values_);
  }

 private:
  static tbe::Layout layout_of(const std::vector<int>& dims, std::int64_t rows) {
    std::vector<tbe::Table> tables;
    tables.reserve(dims.size());
    for (const int dim : dims) tables.emplace_back("table", rows, dim);
    return tbe::Layout(tables);
  }

  tbe::EmbeddingBags<std::int32_t, float, Optimizer> bags_;
  std::vector<std::int32_t> ids_;
  std::vector<std::int32_t> offsets_{0};
  std::vector<float> values_;
};

void mixed_step(benchmark::State& state, Sizes sizes, int adagrad_dim, int adam_dim) {
  using Optimizers = tbe::PerTable<tbe::RowwiseAdagrad, tbe::Adam>;
  const auto tables = static_cast<std::size_t>(sizes.tables);
  std::vector<Optimizers::Entry> list;
  std::vector<int> dims;
  for (std::size_t pair = 0; pair < tables; ++pair) {
    list.insert(list.end(), {tbe::RowwiseAdagrad{}, tbe::Adam{}});
    dims.insert(dims.end(), {adagrad_dim, adam_dim});
  }
  Part<Optimizers> both(dims, list, sizes);
  Part<tbe::RowwiseAdagrad> adagrad(std::vector(tables, adagrad_dim), {}, sizes);
  Part<tbe::Adam> adam(std::vector(tables, adam_dim), {}, sizes);

  std::vector<double> ratios;
  for ([[maybe_unused]] const auto iteration : state) {
    const double apart = timing::seconds_of([&] {
      adagrad.step();
      adam.step();
    });
    const double together = timing::seconds_of([&] { both.step(); });
    state.SetIterationTime(together);
    ratios.push_back(together / apart);
  }
  state.counters["relative_to_separate_owners"] = timing::median(ratios);
}

void in_turns(benchmark::internal::Benchmark* cases) {
  cases->UseManualTime()->MinTime(0.3)->Unit(benchmark::kMicrosecond);
}

}  // namespace

BENCHMARK_CAPTURE(mixed_step, large, Sizes{4, 100'000, 1024, 20}, 64, 64)->Apply(in_turns);
BENCHMARK_CAPTURE(mixed_step, ranking, Sizes{13, 50'000, 2048, 1}, 16, 1)->Apply(in_turns);
BENCHMARK_CAPTURE(mixed_step, many_tables, Sizes{200, 1000, 16, 2}, 16, 8)->Apply(in_turns);
BENCHMARK_CAPTURE(mixed_step, tiny, Sizes{8, 100, 1, 1}, 16, 16)->Apply(in_turns);

BENCHMARK_MAIN();
