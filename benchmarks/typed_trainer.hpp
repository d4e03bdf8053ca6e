// The Trainer of one EmbeddingBags type, and the choice among them.
#pragma once

#include <stdexcept>
#include <tbe/tbe.hpp>
#include <type_traits>

#include "device_array.hpp"
#include "trainer.hpp"

namespace bench {

template <class index_t, class emb_t, class value_t, class Optimizer, class Device, class Pooling = tbe::Sum>
class TypedTrainer : public Trainer {
 public:
  TypedTrainer(const Setup& setup, const Device& device)
      : TypedTrainer(setup, device, [&](const Workload& own) { return own.layout(setup.placement()); }) {
    bags_.initialize({-0.5F, 0.5F});
  }

  void forward(int batch) override { bags_.forward(views_[batch], part_for(batch, output_)); }
  void backward(int batch) override { bags_.backward(views_[batch], part_for(batch, gradient_)); }
  void synchronize() override { bags_.synchronize(); }

  std::vector<float> output() override {
    std::vector<value_t> values(output_.span.size());
    tbe::check(bags_.device().copy(values.data(), output_.span.data(), output_bytes()));
    return {values.begin(), values.end()};
  }

  std::size_t output_bytes() const override { return output_.span.size() * sizeof(value_t); }

  void read_table(int table, float* values) override { bags_.read_rows(table, 0, {values, weight_count(table)}); }

  TableBytes table_bytes(int table) override {
    TableBytes bytes{};
    bags_.with_memory(table, [&](const tbe::TableMemory<emb_t>& memory) {
      bytes = {reinterpret_cast<std::byte*>(memory.weights.data),
               static_cast<std::size_t>(memory.weights.cols) * sizeof(emb_t)};
    });
    return bytes;
  }

  void copy_table(int table, void* target) override {
    tbe::check(bags_.device().copy(target, table_bytes(table).data, weight_count(table) * sizeof(emb_t)));
  }

  Totals totals() override {
    bags_.synchronize();
    Totals all;
    for (int number = 0; number < bags_.layout().table_count(); ++number) {
      const tbe::Table& table = bags_.layout().table(number);
      if (table.keys) all.admitted_keys += static_cast<std::uint64_t>(bags_.key_counts(number).admitted);
      all.bytes_to_caches += bags_.cache_counts(number).loads * static_cast<std::size_t>(table.dim) * sizeof(emb_t);
    }
    return all;
  }

 protected:
  template <class LayoutOf>
  TypedTrainer(const Setup& setup, const Device& device, const LayoutOf& layout_of)
      : Trainer(setup),
        bags_(layout_of(workload), {}, options_for(setup), device),
        output_(largest_output(), [](std::size_t /*element*/) { return 0.0F; }),
        gradient_(largest_output(), gradient_at),
        views_(workload, batches) {}

  static tbe::TrainingOptions options_for(const Setup& setup) {
    tbe::TrainingOptions options;
    options.track_changes = setup.has("delta");
    return options;
  }

  /// Of the workload's rows, beyond which a keyed table has spare ones.
  std::size_t weight_count(int table) const {
    const Feature& feature = workload.features[static_cast<std::size_t>(table)];
    return static_cast<std::size_t>(feature.rows * feature.dim);
  }

  static constexpr bool pools = !std::is_same_v<Pooling, tbe::Sequence>;

  std::size_t largest_output() const { return pools ? workload.output_size() : largest_sequence(workload, batches); }

  /// Without pooling, each batch has an output of its own size.
  tbe::Span<value_t> part_for(int batch, const DeviceArray<value_t, Device>& values) const {
    return {values.span.data(), pools ? values.span.size() : bags_.output_shape(views_[batch]).size()};
  }

  tbe::EmbeddingBags<index_t, emb_t, Optimizer, Pooling, Device> bags_;
  DeviceArray<value_t, Device> output_;
  DeviceArray<value_t, Device> gradient_;
  DeviceBatches<index_t, Device> views_;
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
  if (setup.served()) return make_server(setup);
  if (setup.variant == "adagrad" || setup.placement() != tbe::Placement::device)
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
