// The Model of one EmbeddingBags type.
#pragma once

#include <map>
#include <memory>
#include <type_traits>

#include "../support/model.hpp"
#include "mirror.hpp"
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
      : bags_(layout, configured(typename Types::Optimizer{}, spec.settings), tbe::Options{spec.bounds, spec.seed, {}},
              make_device<typename Types::Device>(spec)) {}

  const tbe::Layout& layout() const override { return bags_.layout(); }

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

  tbe::Status backward(int slot, const Floats& gradient) override {
    return finish(bags_.try_backward(plans_[slot], Values(gradient).span()));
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

  Floats state(int table, int slot) override {
    return to_host<float>(bags_.memory(table).state.at(static_cast<std::size_t>(slot)));
  }

  tbe::StepRecord step_record() override { return to_host<tbe::StepRecord>({bags_.tables().step_record(), 1})[0]; }

  tbe::SkippedIds skipped_ids() override { return bags_.skipped_ids(); }

 private:
  /// Runs before the temporaries of its argument are freed.
  tbe::Status finish(const tbe::Status& queued) {
    const tbe::Status done = bags_.try_synchronize();
    return queued.ok() ? done : queued;
  }

  tbe::EmbeddingBags<index_t, typename Types::emb_t, typename Types::Optimizer, typename Types::Pooling,
                     typename Types::Device>
      bags_;
  std::map<int, tbe::PlanBuffer> plans_;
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

template <class Policy>
struct TrainedBy : Defaults {
  using Optimizer = Policy;
};

}  // namespace test
