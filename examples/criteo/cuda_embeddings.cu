// What the loop of training_loop.hpp needs on a GPU. Each of its two threads only queues work, on a stream of its own,
// and events order the streams. The host waits once, at the end of a pass.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <tbe/cuda.cuh>
#include <vector>

#include "criteo/combinations.hpp"
#include "criteo/cuda_embeddings.hpp"
#include "criteo/cuda_resources.cuh"
#include "criteo/model_kernels.cuh"
#include "criteo/optimizers.hpp"
#include "criteo/training_loop.hpp"

namespace example {
namespace {

/// One batch on its way through the GPU.
struct InFlight {
  explicit InFlight(std::size_t batch_size)
      : samples(make_device_array<Impression>(batch_size)),
        indices(make_device_array<std::int64_t>(batch_size * ids_per_sample)) {}

  Handle<Impression*> samples;
  Handle<std::int64_t*> indices;
  /// The loader's stream has filled these arrays and the plan, and the step stream may read them.
  Handle<cudaEvent_t> loaded = make_event();
  /// The step stream has finished with them, and the loader's stream may fill them again.
  Handle<cudaEvent_t> used = make_event();
};

/// The calls of CpuBatches. The constructor allocates all that they need.
class CudaBatches {
 public:
  CudaBatches(const Pass& pass, const tbe::Cuda& device)
      : pass_(pass),
        device_(device),
        largest_(pass.largest_batch()),
        offsets_(make_device_array<std::int32_t>(largest_ * ids_per_sample + 1)),
        pooled_(make_device_array<float>(largest_ * pass.model.machine().width())),
        gradient_(make_device_array<float>(largest_ * pass.model.machine().width())),
        losses_(make_device_array<double>(largest_)),
        locked_(page_lock(pass.samples.data(), pass.samples.size() * sizeof(Impression))) {
    while (ring_.size() < pass.steps.in_flight) ring_.emplace_back(largest_);
    check(cudaMemsetAsync(losses_.get(), 0, largest_ * sizeof(double), device_.stream()));
    // Every bag holds one id, so all batches share their offsets.
    std::vector<std::int32_t> offsets(largest_ * ids_per_sample + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    tbe::check(device_.copy(offsets_.get(), offsets.data(), offsets.size() * sizeof(std::int32_t)));
  }

  tbe::Cuda loader_device() const { return tbe::Cuda(loader_stream_.get()); }

  void begin_load(std::size_t number) {
    const InFlight& own = in_flight(number);
    const Impressions batch = pass_.batch(number);
    cudaStream_t stream = loader_stream_.get();
    check(cudaStreamWaitEvent(stream, own.used.get()));
    // The whole log is page-locked. A loader that streams would refill such a buffer once its `loaded` had passed.
    check(cudaMemcpyAsync(own.samples.get(), batch.data(), batch.size() * sizeof(Impression), cudaMemcpyHostToDevice,
                          stream));
    queue_ids({own.samples.get(), batch.size()}, pass_.model.keyed(), own.indices.get(), stream);
  }
  void end_load(std::size_t number) { check(cudaEventRecord(in_flight(number).loaded.get(), loader_stream_.get())); }

  tbe::Batch<std::int64_t> ids(std::size_t number) const {
    const std::size_t count = pass_.batch(number).size() * ids_per_sample;
    return {tbe::Span{in_flight(number).indices.get(), count}, tbe::Span{offsets_.get(), count + 1}};
  }

  tbe::Span<float> begin_step(std::size_t number) {
    check(cudaStreamWaitEvent(device_.stream(), in_flight(number).loaded.get()));
    return {pooled_.get(), value_count(number)};
  }
  tbe::Span<const float> score(std::size_t number) {
    const Impressions batch{in_flight(number).samples.get(), pass_.batch(number).size()};
    queue_scoring({pass_.model.machine(), batch, pooled_.get(), gradient_.get(), losses_.get()}, device_.stream());
    return {gradient_.get(), value_count(number)};
  }
  void end_step(std::size_t number) { check(cudaEventRecord(in_flight(number).used.get(), device_.stream())); }

  double total_loss() const {
    std::vector<double> losses(largest_);
    tbe::check(device_.copy(losses.data(), losses_.get(), losses.size() * sizeof(double)));
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  }

 private:
  const InFlight& in_flight(std::size_t number) const { return ring_[number % ring_.size()]; }
  std::size_t value_count(std::size_t number) const {
    return pass_.batch(number).size() * pass_.model.machine().width();
  }

  const Pass& pass_;
  tbe::Cuda device_;
  std::size_t largest_;
  /// A prefetch is many small kernels. At the usual priority each would queue behind the blocks of a step's large ones.
  Handle<cudaStream_t> loader_stream_ = make_stream(highest_priority());
  std::vector<InFlight> ring_;
  Handle<std::int32_t*> offsets_;
  Handle<float*> pooled_;
  Handle<float*> gradient_;
  Handle<double*> losses_;
  Handle<void*> locked_;
};

/// A base, so that the stream is made before the tables and destroyed after them.
struct StepStream {
  Handle<cudaStream_t> stream = make_stream();
};

template <class Tables>
class CudaEmbeddings final : StepStream, public TrainingLoop<Tables, CudaBatches> {
 public:
  template <class Optimizer>
  CudaEmbeddings(const tbe::Layout& layout, const Optimizer& optimizer, const EmbeddingSettings& settings)
      : TrainingLoop<Tables, CudaBatches>(Tables(layout, optimizer, training_options(settings), stream.get()),
                                          settings) {}
};

}  // namespace

std::unique_ptr<Embeddings> make_cuda_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  std::unique_ptr<Embeddings> embeddings;
  CudaCombinations::dispatch({settings.optimizer, settings.precision}, [&](auto optimizer, auto precision) {
    using Optimizer = typename decltype(optimizer)::type;
    using Tables = tbe::EmbeddingBags<std::int64_t, typename decltype(precision)::type, Optimizer, tbe::Sum, tbe::Cuda>;
    require_gpu("--device cuda");
    embeddings = std::make_unique<CudaEmbeddings<Tables>>(layout, make_optimizer<Optimizer>(settings.lr), settings);
  });
  return embeddings;
}

}  // namespace example
