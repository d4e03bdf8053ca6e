// The Google Benchmark cases, for either backend.
#pragma once

#include <benchmark/benchmark.h>

#include <memory>
#include <string>

#include "traffic.hpp"
#include "trainer.hpp"

namespace bench {

enum class Pass { forward, backward, step, update };

/// Keeps one trainer alive, since the cases of a set-up run one after another and tables take long to fill.
class Suite {
 public:
  /// With a `copy_rate`, in bytes a second, each case also reports its share of it.
  explicit Suite(double copy_rate = 0) : copy_rate_(copy_rate) {}

  void add(const Setup& setup) {
    const std::string name =
        setup.workload + "/" + setup.variant + (setup.threads > 1 ? "/threads:" + std::to_string(setup.threads) : "");
    for (const auto& [pass, label] :
         {std::pair{Pass::forward, "/forward"},
          {setup.served() ? Pass::update : Pass::backward, setup.served() ? "/update" : "/backward"},
          {Pass::step, "/step"}}) {
      if (setup.served() && pass == Pass::step) continue;
      benchmark::RegisterBenchmark((name + label).c_str(),
                                   [this, setup, name, which = pass](benchmark::State& state) {
                                     prepare(setup, name);
                                     time(state, which);
                                   })
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }

  void add_standard_cases() {
    for (const std::string& workload : standard_workloads) add({workload});
    for (const char* variant : {"sgd", "own_sgd", "adam", "fp16", "fp8", "int8", "int4", "int2"})
      add({"default", variant});
    add({"mlperf", "mixed"});
    add({"tiny"});
  }

 private:
  void prepare(const Setup& setup, const std::string& name) {
    if (name == prepared_) return;
    trainer_.reset();
    trainer_ = make_trainer(setup);
    traffic_ = std::make_unique<Traffic>(*trainer_);
    prepared_ = name;
    run_all_batches(Pass::step);
  }

  void run_all_batches(Pass pass) {
    for (int batch = 0; batch < batch_count; ++batch) {
      if (pass == Pass::forward || pass == Pass::step) trainer_->forward(batch);
      if (pass != Pass::forward) trainer_->backward(batch);
    }
    trainer_->synchronize();
  }

  void time(benchmark::State& state, Pass pass) {
    while (state.KeepRunningBatch(batch_count)) run_all_batches(pass);
    const auto rows = static_cast<double>(trainer_->workload.update_size);
    const double bytes = pass == Pass::update ? 2 * rows * static_cast<double>(trainer_->table_bytes(0).row_bytes)
                                              : (pass != Pass::backward ? traffic_->forward_bytes() : 0) +
                                                    (pass != Pass::forward ? traffic_->backward_bytes() : 0);
    const auto rate = [](double amount) {
      return benchmark::Counter(amount, benchmark::Counter::kIsIterationInvariantRate);
    };
    state.counters["bytes"] = rate(bytes);
    state.counters["lookups"] = rate(pass == Pass::update ? rows : traffic_->lookups());
    if (copy_rate_ > 0) state.counters["percent_of_copy"] = rate(100 * bytes / copy_rate_);
  }

  double copy_rate_;
  std::string prepared_;
  std::unique_ptr<Trainer> trainer_;
  std::unique_ptr<Traffic> traffic_;
};

}  // namespace bench
