// Training on a GPU, as an engine would do it. The host only queues work, and waits once, at the end of a pass.
//
//   feed stream:  upload 0, prefetch 0 | upload 1, prefetch 1         | upload 2, prefetch 2         | ...
//   step stream:                       | forward, model, backward 0   | forward, model, backward 1   | ...
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <tbe/cuda.cuh>
#include <vector>

#include "criteo/checkpoints.hpp"
#include "criteo/combinations.hpp"
#include "criteo/cuda_embeddings.hpp"
#include "criteo/cuda_resources.cuh"
#include "criteo/model_kernels.cuh"
#include "criteo/optimizers.hpp"

namespace example {
namespace {

/// One batch on its way through the GPU. There are two, so that the next is made ready while this one is trained on.
struct Slot {
  explicit Slot(std::size_t batch_size)
      : samples(make_device_array<Impression>(batch_size)),
        indices(make_device_array<std::int64_t>(batch_size * ids_per_sample)) {}

  Handle<Impression*> samples;
  Handle<std::int64_t*> indices;
  tbe::PlanBuffer plan;
  /// The feed stream has filled the slot, and the step stream may read it.
  Handle<cudaEvent_t> filled = make_event();
  /// The step stream has finished with the slot, and the feed stream may fill it again.
  Handle<cudaEvent_t> used = make_event();
};

/// One pass over some samples. Its constructor allocates all that its steps need.
template <class Tables>
class Pipeline {
 public:
  Pipeline(Tables& tables, const Pass& pass)
      : tables_(tables),
        pass_(pass),
        batch_size_(std::min(pass.batch_size, pass.samples.size())),
        slots_{Slot(batch_size_), Slot(batch_size_)},
        offsets_(make_device_array<std::int32_t>(batch_size_ * ids_per_sample + 1)),
        pooled_(make_device_array<float>(batch_size_ * pass.model.machine().width())),
        gradient_(make_device_array<float>(batch_size_ * pass.model.machine().width())),
        losses_(make_device_array<double>(batch_size_)),
        pinned_(pin(pass.samples.data(), pass.samples.size() * sizeof(Impression))) {
    if (pass.trains) {
      const tbe::BatchLimits largest{batch_size_ * ids_per_sample, batch_size_};
      tables.reserve(largest);
      for (Slot& slot : slots_) tables.reserve(largest, slot.plan);
    }
    check(cudaMemsetAsync(losses_.get(), 0, batch_size_ * sizeof(double), step_stream()));
    // Every bag holds one id, so all batches share their offsets.
    std::vector<std::int32_t> offsets(batch_size_ * ids_per_sample + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    tbe::check(tables.device().copy(offsets_.get(), offsets.data(), offsets.size() * sizeof(std::int32_t)));
  }

  /// Returns the sum of the samples' losses.
  double run() {
    const std::size_t steps = (pass_.samples.size() + batch_size_ - 1) / batch_size_;
    feed(0);
    for (std::size_t number = 0; number < steps; ++number) {
      if (number + 1 < steps) feed(number + 1);
      step(number);
      pass_.on_batch(size_of(number));
    }
    tables_.synchronize();  // It reports a fault of the last steps, which no poll has seen.
    std::vector<double> losses(batch_size_);
    tbe::check(tables_.device().copy(losses.data(), losses_.get(), losses.size() * sizeof(double)));
    return finite_loss(std::accumulate(losses.begin(), losses.end(), 0.0));
  }

 private:
  /// The part of a step that does not depend on the tables' values, and so can run beside the step before.
  void feed(std::size_t number) {
    Slot& slot = slots_[number % 2];
    cudaStream_t stream = feed_stream_.get();
    check(cudaStreamWaitEvent(stream, slot.used.get()));
    // The whole log is pinned. A loader that streams would refill a pinned buffer once its `filled` had passed.
    check(cudaMemcpyAsync(slot.samples.get(), &pass_.samples[number * batch_size_],
                          size_of(number) * sizeof(Impression), cudaMemcpyHostToDevice, stream));
    queue_ids({slot.samples.get(), size_of(number)}, pass_.model.keyed(), slot.indices.get(), stream);
    if (pass_.trains) tables_.prefetch(batch_of(number), slot.plan, tbe::Cuda(stream));
    check(cudaEventRecord(slot.filled.get(), stream));
  }

  void step(std::size_t number) {
    const Slot& slot = slots_[number % 2];
    const FactorisationMachine& machine = pass_.model.machine();
    const std::size_t values = size_of(number) * machine.width();
    check(cudaStreamWaitEvent(step_stream(), slot.filled.get()));
    if (pass_.trains) {
      tables_.forward(slot.plan, tbe::Span{pooled_.get(), values});
    } else {
      tables_.forward(batch_of(number), tbe::Span{pooled_.get(), values});
    }
    queue_scoring({machine, {slot.samples.get(), size_of(number)}, pooled_.get(), gradient_.get(), losses_.get()},
                  step_stream());
    if (pass_.trains) tables_.backward(slot.plan, tbe::Span{gradient_.get(), values});
    check(cudaEventRecord(slot.used.get(), step_stream()));
    tables_.poll();  // It throws if an earlier step met a bad id, and never waits.
  }

  cudaStream_t step_stream() const { return tables_.device().stream(); }

  /// The last batch may be short.
  std::size_t size_of(std::size_t number) const {
    return std::min(batch_size_, pass_.samples.size() - number * batch_size_);
  }

  tbe::Batch<std::int64_t> batch_of(std::size_t number) const {
    const std::size_t ids = size_of(number) * ids_per_sample;
    return {tbe::Span{slots_[number % 2].indices.get(), ids}, tbe::Span{offsets_.get(), ids + 1}};
  }

  Tables& tables_;
  const Pass& pass_;
  std::size_t batch_size_;
  Handle<cudaStream_t> feed_stream_ = make_stream();
  Slot slots_[2];
  Handle<std::int32_t*> offsets_;
  Handle<float*> pooled_;
  Handle<float*> gradient_;
  Handle<double*> losses_;
  Handle<void*> pinned_;
};

template <class emb_t, class Optimizer>
class CudaEmbeddings final : public Embeddings {
 public:
  CudaEmbeddings(const tbe::Layout& layout, const Optimizer& optimizer, const EmbeddingSettings& settings)
      : tables_(layout, optimizer, tbe::TrainingOptions{tbe::Bounds::fail, settings.seed, {}}, stream_.get()) {
    start_tables(tables_, settings);
    tables_.synchronize();
  }

  double run(const Pass& pass) override { return Pipeline(tables_, pass).run(); }

  void save(const std::string& path) const override { save_tables(tables_, path); }
  KeyTotals key_totals() const override { return key_totals_of(tables_); }

 private:
  Handle<cudaStream_t> stream_ = make_stream();
  tbe::EmbeddingBags<std::int64_t, emb_t, Optimizer, tbe::Sum, tbe::Cuda> tables_;
};

}  // namespace

std::unique_ptr<Embeddings> make_cuda_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  std::unique_ptr<Embeddings> embeddings;
  CudaCombinations::dispatch({settings.optimizer, settings.precision}, [&](auto optimizer, auto precision) {
    using Optimizer = typename decltype(optimizer)::type;
    using Tables = CudaEmbeddings<typename decltype(precision)::type, Optimizer>;
    require_gpu("--device cuda");
    embeddings = std::make_unique<Tables>(layout, make_optimizer<Optimizer>(settings.lr), settings);
  });
  return embeddings;
}

}  // namespace example
