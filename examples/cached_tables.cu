// Trains a click model whose large tables stay in host memory, with their hot rows cached on the GPU. A second stream
// brings in the rows of the next batch while this one is trained on, and the host waits only at the end.
//
//   prefetch stream:  ids 0, prefetch 0 | ids 1, prefetch 1            | ids 2, prefetch 2            | ...
//   step stream:                        | forward, model, backward 0   | forward, model, backward 1   | ...
#include <algorithm>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <tbe/cuda.cuh>
#include <vector>

#include "common/command_line.hpp"
#include "common/run_main.hpp"
#include "criteo/click_model.hpp"
#include "criteo/cuda_resources.cuh"
#include "criteo/generated_log.hpp"
#include "criteo/model_kernels.cuh"

namespace example {
namespace {

using Tables = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Cuda>;

struct Settings {
  std::size_t samples = 200'000;
  std::size_t batch_size = 512;
  int dim = 8;
  std::int64_t cache_rows = category_rows / 10;
};

/// The categories' factors are the bulk of the model. The other tables stay on the GPU.
tbe::Layout with_caches(const tbe::Layout& layout, std::int64_t cache_rows) {
  std::vector<tbe::Table> tables = layout.tables();
  for (std::size_t column = count_columns; column < click_columns && cache_rows != 0; ++column) {
    tables[column].placement = tbe::Placement::cached;
    tables[column].cache_rows = cache_rows;
  }
  return tbe::Layout(tables);
}

/// One batch on its way through the GPU.
struct InFlight {
  explicit InFlight(std::size_t batch_size) : ids(make_device_array<std::int64_t>(batch_size * ids_per_sample)) {}

  Handle<std::int64_t*> ids;
  tbe::PlanBuffer plan;
  Handle<cudaEvent_t> prefetched = make_event();
  Handle<cudaEvent_t> trained = make_event();
};

/// One pass over the whole batches of a log.
class Training {
 public:
  Training(Tables& tables, const ClickModel& model, Impressions log, std::size_t batch_size)
      : tables_(tables),
        machine_(model.machine()),
        batch_size_(batch_size),
        steps_(log.size() / batch_size),
        log_(make_device_array<Impression>(log.size())) {
    // Every bag holds one id, so all batches share their offsets.
    std::vector<std::int32_t> offsets(id_count() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    check(cudaMemsetAsync(losses_.get(), 0, batch_size * sizeof(double), tables.device().stream()));
    tbe::check(tables.device().copy(offsets_.get(), offsets.data(), offsets.size() * sizeof(std::int32_t)));
    tbe::check(tables.device().copy(log_.get(), log.data(), log.size() * sizeof(Impression)));
  }

  /// Returns the mean loss of the samples, each of which is scored before it is trained on.
  double run() {
    prefetch(0);
    for (std::size_t number = 0; number < steps_; ++number) {
      if (number + 1 < steps_) prefetch(number + 1);
      step(number);
    }
    tables_.synchronize();
    std::vector<double> losses(batch_size_);
    tbe::check(tables_.device().copy(losses.data(), losses_.get(), losses.size() * sizeof(double)));
    return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(steps_ * batch_size_);
  }

 private:
  void prefetch(std::size_t number) {
    InFlight& own = in_flight_[number % 2];
    cudaStream_t stream = prefetch_stream_.get();
    check(cudaStreamWaitEvent(stream, own.trained.get()));  // The step before last has finished with these buffers.
    queue_ids(samples_of(number), false, own.ids.get(), stream);
    const tbe::Batch<std::int64_t> batch{tbe::Span{own.ids.get(), id_count()},
                                         tbe::Span{offsets_.get(), id_count() + 1}};
    tables_.prefetch(batch, own.plan, tbe::Cuda(stream));
    check(cudaEventRecord(own.prefetched.get(), stream));
  }

  void step(std::size_t number) {
    InFlight& own = in_flight_[number % 2];
    cudaStream_t stream = tables_.device().stream();
    check(cudaStreamWaitEvent(stream, own.prefetched.get()));
    tables_.forward(own.plan, tbe::Span{pooled_.get(), value_count()});
    queue_scoring({machine_, samples_of(number), pooled_.get(), gradient_.get(), losses_.get()}, stream);
    tables_.backward(own.plan, tbe::Span{gradient_.get(), value_count()});
    check(cudaEventRecord(own.trained.get(), stream));
  }

  Impressions samples_of(std::size_t number) const { return {log_.get() + number * batch_size_, batch_size_}; }
  std::size_t id_count() const { return batch_size_ * ids_per_sample; }
  std::size_t value_count() const { return batch_size_ * machine_.width(); }

  Tables& tables_;
  FactorisationMachine machine_;
  std::size_t batch_size_;
  std::size_t steps_;
  Handle<Impression*> log_;
  Handle<cudaStream_t> prefetch_stream_ = make_stream(highest_priority());
  InFlight in_flight_[2]{InFlight(batch_size_), InFlight(batch_size_)};
  Handle<std::int32_t*> offsets_ = make_device_array<std::int32_t>(id_count() + 1);
  Handle<float*> pooled_ = make_device_array<float>(value_count());
  Handle<float*> gradient_ = make_device_array<float>(value_count());
  Handle<double*> losses_ = make_device_array<double>(batch_size_);
};

void print_counts(const Tables& tables) {
  tbe::CacheCounts total;
  for (int table = 0; table < tables.layout().table_count(); ++table) total += tables.cache_counts(table);
  std::printf("caches: %.1f%% of ids hit; %" PRIu64 " rows loaded, %" PRIu64 " written back, %" PRIu64
              " without a slot\n",
              100 * total.hit_rate(), total.loads, total.write_backs, total.refused);
}

void train(int argc, char** argv) {
  Settings settings;
  const Command command{
      "usage: tbe_cached_tables [OPTION]... [LOG]\nTrains on a click log in Criteo's format, or on a generated one.",
      {number_option("samples", "the size of the generated log", settings.samples, {5, 10'000'000}),
       number_option("batch-size", "samples in a step", settings.batch_size, {1, 65'536}),
       number_option("dim", "the width of the factors", settings.dim, {1, 256}),
       number_option("cache-rows", "rows of each large table on the GPU; 0 keeps the tables there whole",
                     settings.cache_rows, {0, category_rows})}};
  const auto path = parse_command_line(command, argc, argv);
  require_gpu("it");
  const std::vector<Impression> log = path ? read_click_log(*path) : generate_click_log(settings.samples, 1);
  const ClickModel model(settings.dim, log);

  const Handle<cudaStream_t> stream = make_stream();
  tbe::RowwiseAdagrad optimizer;
  optimizer.lr = 0.02F;
  Tables tables(with_caches(model.layout(), settings.cache_rows), optimizer, stream.get());
  for (int table = 0; table < static_cast<int>(click_columns); ++table)
    tables.initialize(table, tbe::Uniform{-0.01F, 0.01F});
  std::printf("tables: %.1f MB on the GPU, %.1f MB on the host\n", static_cast<double>(tables.table_bytes()) / 1e6,
              static_cast<double>(tables.host_bytes()) / 1e6);

  const double loss = Training(tables, model, log, std::min(settings.batch_size, log.size())).run();
  std::printf("log loss: %.9f, against %.4f for a constant\n", loss, model.constant_loss(log));
  if (settings.cache_rows != 0) print_counts(tables);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_cached_tables", [&] { example::train(argc, argv); });
}
