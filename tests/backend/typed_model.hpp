// The Model of one EmbeddingBags type.
#pragma once

#include <map>
#include <memory>
#include <type_traits>

#include "../support/model.hpp"
#include "mirror.hpp"
#include "poolings.hpp"
#include "row_lists.hpp"
#include "settings.hpp"

namespace test {

/// The policies of the default Spec. Derive from it to change one.
struct Defaults {
  using index_t = std::int32_t;
  using emb_t = float;
  using value_t = float;
  using Optimizer = tbe::Sgd;
  using Pooling = tbe::Sum;
  using Device = test::Device;
};

template <class Types>
class TypedModel final : public Model {
  using index_t = typename Types::index_t;
  using Values = Mirror<typename Types::value_t>;

 public:
  TypedModel(const tbe::Layout& layout, const Spec& spec)
      : bags_(layout, configured(typename Types::Optimizer{}, spec.settings),
              tbe::TrainingOptions{spec.bounds, spec.seed, {}}, make_device<typename Types::Device>(spec)) {
    int feature = 0;
    for (const Pooled& pooled : spec.poolings) tbe::check(TypedModel::set_pooling(feature++, pooled));
  }

  const tbe::Layout& layout() const override { return bags_.layout(); }

  tbe::Status set_pooling([[maybe_unused]] int feature, [[maybe_unused]] const Pooled& pooled) override {
    if constexpr (std::is_same_v<typename Types::Pooling, Mixed>) {
      return with_policy(pooled, [&](auto policy) { return bags_.try_set_pooling(feature, policy); });
    } else {
      return {tbe::Code::invalid_argument, "this does not compile"};
    }
  }

  tbe::Status output_shape(const Input& input, tbe::Shape& shape) override {
    return bags_.try_output_shape(MirroredBatch<index_t>(input).batch, shape);
  }

  tbe::Status forward(const Input& input, Floats& output) override {
    const Values values(output);
    const tbe::Status status = finish(bags_.try_forward(MirroredBatch<index_t>(input).batch, values.span()));
    output = values.floats();
    return status;
  }

  tbe::Status weight_gradient([[maybe_unused]] const Input& input, [[maybe_unused]] const Floats& gradient,
                              [[maybe_unused]] Floats& output) override {
    if constexpr (std::is_same_v<typename Types::Pooling, tbe::Sequence>) {
      return {tbe::Code::invalid_argument, "this does not compile"};
    } else {
      const Mirror<float> values(output);
      const tbe::Status status = finish(
          bags_.try_weight_gradient(MirroredBatch<index_t>(input).batch, Values(gradient).span(), values.span()));
      output = values.floats();
      return status;
    }
  }

  tbe::Status backward(const Input& input, const Floats& gradient) override {
    return finish(bags_.try_backward(MirroredBatch<index_t>(input).batch, Values(gradient).span()));
  }

  tbe::Status plan(const Input& input, int slot) override {
    return finish(bags_.try_plan(MirroredBatch<index_t>(input).batch, plans_[slot]));
  }

  tbe::Status prefetch(const Input& input, int slot) override {
    return finish(bags_.try_prefetch(MirroredBatch<index_t>(input).batch, plans_[slot]));
  }

  tbe::Status forward(int slot, Floats& output) override {
    const Values values(output);
    const tbe::Status status = finish(bags_.try_forward(plans_[slot], values.span()));
    output = values.floats();
    return status;
  }

  tbe::Status backward(int slot, const Floats& gradient) override {
    return finish(bags_.try_backward(plans_[slot], Values(gradient).span()));
  }

  tbe::Status sparse_backward(const Input& input, const Floats& gradient, int slot) override {
    return finish(
        bags_.try_sparse_backward(MirroredBatch<index_t>(input).batch, Values(gradient).span(), gradients_[slot]));
  }

  Entries entries(int slot) override {
    const tbe::SparseGradient& view = gradients_[slot].view();
    const std::int32_t count = to_host<std::int32_t>({view.count, 1})[0];
    return {to_host<std::int32_t>({view.tables.data(), count}), to_host<std::int64_t>({view.rows.data(), count}),
            to_host<float>({view.values.data, count * view.values.cols}), count};
  }

  tbe::Status apply(const std::vector<int>& slots) override {
    const auto views = views_of(slots);
    return finish(bags_.try_apply(views));
  }

  tbe::Status apply_entries(const Entries& given) override {
    const Mirror<std::int32_t> tables(given.tables);
    const Mirror<std::int64_t> rows(given.rows);
    const Mirror<float> values(given.values);
    const Mirror<std::int32_t> count(std::vector{given.count});
    const tbe::MatrixView matrix(values.span().data(), given.rows.size(), given.values.size() / given.rows.size());
    return finish(bags_.try_apply(tbe::SparseGradient{tables.span(), rows.span(), matrix, count.span().data()}));
  }

  tbe::Status merge(const std::vector<int>& slots, int result) override {
    const auto views = views_of(slots);
    return finish(bags_.try_merge(views, gradients_[result]));
  }

  tbe::Status to_dense(const std::vector<int>& slots, Floats& dense) override {
    const auto views = views_of(slots);
    const Mirror<float> values(dense);
    const tbe::Status status = finish(bags_.try_to_dense(views, values.span()));
    dense = values.floats();
    return status;
  }

  float clip_by_norm(int slot, float max_norm, float other_squares) override {
    const Mirror<float> numbers(Floats{other_squares, 0});
    bags_.clip_by_norm(gradients_[slot], {max_norm, numbers.span().data(), numbers.span().data() + 1});
    return numbers.floats()[1];
  }

  tbe::Status change(const Control& c) override {
    if (c.lr) return bags_.try_set_learning_rate(*c.lr);
    if (c.gradient_scale) return bags_.try_set_gradient_scale(*c.gradient_scale);
    if (c.max_gradient) return bags_.try_set_max_gradient(*c.max_gradient);
    if (c.step) return bags_.try_set_step(*c.step);
    if (c.seed) return bags_.try_set_seed(*c.seed);
    if (c.rounding) return bags_.try_set_rounding(*c.rounding);
    if (c.allow_not_finite) return bags_.try_set_allow_not_finite(*c.allow_not_finite);
    if (c.rate_factor) return bags_.try_set_rate_factor(c.table, *c.rate_factor);
    return bags_.try_set_frozen(c.table, c.frozen.value());
  }

  tbe::Status skip_if_not_finite(const Floats& gradient) override {
    return finish(bags_.try_skip_if_not_finite(Values(gradient).span()));
  }

  tbe::Status write_rows(int table, std::int64_t first_row, const Floats& values) override {
    return bags_.try_write_rows(table, first_row, values);
  }

  tbe::Status read_rows(int table, std::int64_t first_row, Floats& values) override {
    return bags_.try_read_rows(table, first_row, values);
  }

  tbe::Status initialize(float low, float high) override {
    return finish(bags_.try_initialize(tbe::Uniform{low, high}));
  }

  tbe::Status initialize_each(const std::vector<tbe::Distribution>& values) override {
    return finish(bags_.try_initialize_each(values));
  }

  tbe::Status initialize_rows(const Ints& tables, const Ints& rows, const tbe::Distribution& values) override {
    return finish(bags_.try_initialize_rows(RowList<index_t>(tables, rows).ids(), values));
  }

  tbe::Status update_rows(const Ints& tables, const Ints& rows, const Floats& values) override {
    return finish(bags_.try_update_rows(RowList<index_t>(tables, rows).ids(), Mirror<float>(values).span()));
  }

  Floats stored_weights(int table) override {
    Floats values;
    bags_.with_memory(table, [&](const auto& memory) { values = floats_of(memory.weights); });
    return values;
  }

  Floats state(int table, int slot) override {
    Floats values;
    bags_.with_memory(
        table, [&](const auto& memory) { values = to_host<float>(memory.state.at(static_cast<std::size_t>(slot))); });
    return values;
  }

  void set_state(int table, int slot, const Floats& values) override {
    tbe::check(bags_.device().copy(bags_.memory(table).state.at(static_cast<std::size_t>(slot)).data(), values.data(),
                                   values.size() * sizeof(float)));
  }

  tbe::StepRecord step_record() override { return bags_.step_record(); }

  tbe::SkippedIds skipped_ids() override { return bags_.skipped_ids(); }

 private:
  std::vector<tbe::SparseGradient> views_of(const std::vector<int>& slots) {
    std::vector<tbe::SparseGradient> views;
    views.reserve(slots.size());
    for (const int slot : slots) views.push_back(gradients_[slot]);
    return views;
  }

  /// Runs before the temporaries of its argument are freed.
  tbe::Status finish(const tbe::Status& queued) {
    const tbe::Status done = bags_.try_synchronize();
    return queued.ok() ? done : queued;
  }

  tbe::EmbeddingBags<index_t, typename Types::emb_t, typename Types::Optimizer, typename Types::Pooling,
                     typename Types::Device>
      bags_;
  std::map<int, tbe::PlanBuffer> plans_;
  std::map<int, tbe::GradientBuffer> gradients_;
};

/// A variable of this type makes `make_model` answer to the spec's name.
template <class Types>
struct Compiled {
  explicit Compiled(const Spec& name) {
    compiled_models()[name.name()] = [](const tbe::Layout& layout, const Spec& spec) {
      return std::make_unique<TypedModel<Types>>(layout, spec);
    };
  }
};

template <class Policy>
struct PooledBy : Defaults {
  using Pooling = Policy;
};

template <class Table, class Value = float>
struct Storing : Defaults {
  using emb_t = Table;
  using value_t = Value;
};

template <class Policy>
struct TrainedBy : Defaults {
  using Optimizer = Policy;
};

}  // namespace test
