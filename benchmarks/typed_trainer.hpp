// The Trainer of one EmbeddingBags type, and the choice among them.
#pragma once

#include <algorithm>
#include <deque>
#include <new>
#include <stdexcept>
#include <tbe/tbe.hpp>

#include "trainer.hpp"

namespace bench {

/// An array from the device's own allocator.
template <class T, class Device>
class DeviceArray {
 public:
  template <class ValueAt>
  DeviceArray(std::size_t size, ValueAt value_at)
      : span(static_cast<T*>(Device::allocator().allocate(nullptr, size * sizeof(T), tbe::Placement::device)), size) {
    if (span.data() == nullptr && size != 0) throw std::bad_alloc();
    std::vector<T> values(size);
    for (std::size_t i = 0; i < size; ++i) values[i] = static_cast<T>(value_at(i));
    tbe::check(Device().copy(span.data(), values.data(), size * sizeof(T)));
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { Device::allocator().deallocate(nullptr, span.data(), span.size() * sizeof(T)); }

  const tbe::Span<T> span;
};

template <class index_t, class emb_t, class value_t, class Optimizer, class Device>
class TypedTrainer final : public Trainer {
 public:
  TypedTrainer(const Setup& setup, const Device& device)
      : Trainer(setup),
        bags_(workload.layout(), {}, device),
        output_(output_size(), [](std::size_t /*element*/) { return 0.0F; }),
        gradient_(output_size(), gradient_at) {
    bags_.initialize({-0.5F, 0.5F});
    for (const Feature& feature : workload.features) sizes_.push_back(feature.batch_size);
    const auto upload = [&](const std::vector<std::int64_t>& values) {
      return integers_.emplace_back(values.size(), [&](std::size_t i) { return values[i]; }).span;
    };
    for (const HostBatch& host : batches) {
      tbe::Batch<index_t>& batch = views_.emplace_back(upload(host.indices), upload(host.offsets));
      if (workload.variable()) batch.batch_sizes = tbe::BatchSizes{sizes_, 1};
    }
  }

  void forward(int batch) override { bags_.forward(view(batch), output_.span); }
  void backward(int batch) override { bags_.backward(view(batch), gradient_.span); }
  void synchronize() override { bags_.synchronize(); }

  std::vector<float> output() override {
    std::vector<value_t> values(output_.span.size());
    tbe::check(bags_.device().copy(values.data(), output_.span.data(), output_bytes()));
    return {values.begin(), values.end()};
  }

  std::size_t output_bytes() const override { return output_.span.size() * sizeof(value_t); }

  void read_table(int table, float* values) override {
    bags_.read_rows(table, 0, {values, bags_.memory(table).weights.shape().size()});
  }

  TableBytes table_bytes(int table) override {
    const tbe::MatrixView<emb_t> weights = bags_.memory(table).weights;
    return {reinterpret_cast<std::byte*>(weights.data), static_cast<std::size_t>(weights.cols) * sizeof(emb_t)};
  }

 private:
  std::size_t output_size() const {
    std::size_t size = 0;
    for (const Feature& feature : workload.features) size += tbe::Shape{feature.batch_size, feature.dim}.size();
    return size;
  }

  const tbe::Batch<index_t>& view(int batch) const { return views_[static_cast<std::size_t>(batch % batch_count)]; }

  tbe::EmbeddingBags<index_t, emb_t, Optimizer, tbe::Sum, Device> bags_;
  DeviceArray<value_t, Device> output_;
  DeviceArray<value_t, Device> gradient_;
  std::deque<DeviceArray<index_t, Device>> integers_;
  std::vector<std::int32_t> sizes_;
  std::vector<tbe::Batch<index_t>> views_;
};

/// SGD as a user would write it, to show that the built-in one has no advantage.
struct OwnSgd {
  float lr = 0.01F;

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient) const {
    tbe::for_each([&](auto& w, auto g) { w = w - g * step.lr; }, weights, gradient);
  }
};

template <class Device>
std::unique_ptr<Trainer> make_trainer_on(const Setup& setup, const Device& device) {
  using std::int64_t;
  if (setup.variant == "adagrad")
    return std::make_unique<TypedTrainer<int64_t, float, float, tbe::RowwiseAdagrad, Device>>(setup, device);
  if (setup.variant == "sgd")
    return std::make_unique<TypedTrainer<int64_t, float, float, tbe::Sgd, Device>>(setup, device);
  if (setup.variant == "adam")
    return std::make_unique<TypedTrainer<int64_t, float, float, tbe::Adam, Device>>(setup, device);
  if (setup.variant == "own_sgd")
    return std::make_unique<TypedTrainer<int64_t, float, float, OwnSgd, Device>>(setup, device);
  if (setup.variant == "fp16")
    return std::make_unique<TypedTrainer<int64_t, tbe::Half, float, tbe::RowwiseAdagrad, Device>>(setup, device);
  if (setup.variant == "mixed")
    return std::make_unique<TypedTrainer<std::int32_t, tbe::Half, tbe::BFloat16, tbe::RowwiseAdagrad, Device>>(setup,
                                                                                                               device);
  throw std::invalid_argument("there is no variant '" + setup.variant + "'");
}

}  // namespace bench
