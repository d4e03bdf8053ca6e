// The owner of a set of trainable tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "buffers.hpp"
#include "core/config.hpp"
#include "core/options.hpp"
#include "cpu/device.hpp"
#include "ops/backward.hpp"
#include "ops/global_decay.hpp"
#include "ops/initialize.hpp"
#include "ops/sparse.hpp"
#include "ops/step.hpp"
#include "policies/pooling.hpp"
#include "policies/sgd.hpp"
#include "table_owner.hpp"

TBE_NAMESPACE_BEGIN

/// Owns trainable tables, their optimizer state, and the workspace of a training step. The tables start at zero. Its
/// base, TableOwner, has the plain `forward` and the calls on rows, and says how errors and faults are reported.
///
/// Threads may share an owner for its const calls. `plan` and `prepare_update` may also run beside an update; the other
/// const calls may not. An owner can be moved but not copied.
///
/// @tparam index_t The type of the ids: `std::int32_t` or `std::int64_t`.
/// @tparam emb_t The type of the weights: `float`, Half, BFloat16, or a type that StoredAs admits.
/// @tparam Optimizer One of the library's, such as RowwiseAdagrad, your own, or a PerTable list of them.
/// @tparam Pooling Sum, Mean, Sequence or a policy of your own.
/// @tparam Device Cpu, Cuda, Meta or a device of your own.
template <class index_t, class emb_t = float, class Optimizer = Sgd, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI EmbeddingBags : public TableOwner<index_t, emb_t, Pooling, Device> {
  using Base = TableOwner<index_t, emb_t, Pooling, Device>;
  using Base::allocator_, Base::attempt, Base::device_, Base::look_up, Base::report, Base::shared_, Base::store_,
      Base::tables_, Base::with_bounds;

 public:
  /// Allocates the tables and their optimizer state, and returns when they are ready.
  /// @param layout The tables and the features that read them.
  /// @param optimizer Its settings, and the first learning rate.
  /// @param options The bounds mode, the seed, the allocator, and whether to track changed rows.
  /// @param device The device that calls run on by default.
  /// @throws Error If the layout, a setting of the optimizer or the allocator is wrong, or memory runs out. Sequence
  ///   refuses tables of different widths.
  TBE_DETAIL_OUT_OF_LINE EmbeddingBags(const Layout& layout, const Optimizer& optimizer, const TrainingOptions& options,
                                       const Device& device = {})
      : EmbeddingBags(options, layout, optimizer, device) {
    report(create(layout));
  }

  /// Allocates the tables and their optimizer state with the default TrainingOptions, and returns when they are ready.
  /// @param layout The tables and the features that read them.
  /// @param optimizer Its settings, and the first learning rate.
  /// @param device The device that calls run on by default.
  /// @throws Error If the layout or a setting of the optimizer is wrong, or memory runs out.
  explicit EmbeddingBags(const Layout& layout, const Optimizer& optimizer = {}, const Device& device = {})
      : EmbeddingBags(layout, optimizer, TrainingOptions{}, device) {}

  /// The form of the constructor that returns its error instead of throwing it. It puts the new owner in `result`,
  /// which it leaves as it was on failure.
  TBE_DETAIL_OUT_OF_LINE static Status try_create(std::optional<EmbeddingBags>& result, const Layout& layout,
                                                  const Optimizer& optimizer = {}, const TrainingOptions& options = {},
                                                  const Device& device = {}) {
    return detail::without_throwing([&]() -> Status {
      EmbeddingBags bags(options, layout, optimizer, device);
      TBE_DETAIL_TRY(bags.create(layout));
      result = std::move(bags);
      return {};
    });
  }

  /// The optimizer that the owner was made with. Its `lr` is the first rate; `step_record` has the one in force.
  const Optimizer& optimizer() const { return optimizer_; }

  /// The lookup of TableOwner::forward. Under GlobalDecayAdagrad it sees each row with the decay that it has missed.
  /// @param batch The ids and offsets, in device memory.
  /// @param output Receives the result, with the shape that `output_shape` gives.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong. A bad id or bad offsets are a fault.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, OptionalDevice<Device> on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), on));
  }
  /// The form of `forward` that returns its error instead of throwing it.
  template <class Output>
  Status try_forward(const Batch<index_t>& batch, Output&& output, OptionalDevice<Device> on = {}) const {
    if constexpr (detail::decays_globally<Optimizer>) {
      return attempt(on, [&](const Device& device) {
        return look_up(batch, device, [&](const Batch<index_t>& mapped) {
          return pool(mapped, std::forward<Output>(output), device);
        });
      });
    } else {
      return Base::try_forward(batch, std::forward<Output>(output), on);
    }
  }

  /// @name Training
  /// @{

  /// Sums the gradient of each distinct row of the batch, steps the optimizer once on each of those rows, and advances
  /// the count of updates. Other rows and their state do not change. A batch with no bags is no step at all. Keyed
  /// tables admit the batch's keys first, so a key is trained in the step that admits it. Caches take in its rows.
  /// @param batch The batch that `forward` was given.
  /// @param gradient The gradient of the output, laid out like it: a Span, a MatrixView or, on the CPU, a container, of
  ///   float, Half or BFloat16.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which the step changes nothing.
  template <class Gradient>
  void backward(const Batch<index_t>& batch, const Gradient& gradient, OptionalDevice<Device> on = {}) {
    report(try_backward(batch, gradient, on));
  }
  /// The form of `backward` that returns its error instead of throwing it.
  template <class Gradient>
  Status try_backward(const Batch<index_t>& batch, const Gradient& gradient, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) { return step(batch, gradient, device); });
  }

  /// Prepares a batch for `forward(plan, output)` and `backward(plan, gradient)`. It counts the batch as a step of the
  /// keyed tables, admits its keys, brings its rows into the caches, and plans it. The rows are pinned until that
  /// `backward`, or until the buffer is reused or dropped. Keys stay admitted even if the `backward` fails.
  ///
  /// It may run, on another thread or stream, beside the `forward` and `backward` of other prefetched plans, and beside
  /// nothing else. So that it does not matter which is first, a `backward` on another thread or stream than this call's
  /// does not end its pins for this call.
  /// @param batch The batch. The plan keeps a copy, and refers only to its `map`, if it brings one.
  /// @param result Receives the plan. After an error it holds none.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which no key has been admitted or counted, and `backward` on this plan changes nothing.
  void prefetch(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) {
    report(try_prefetch(batch, result, on));
  }
  /// The form of `prefetch` that returns its error instead of throwing it.
  Status try_prefetch(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) {
    return fill_buffer(batch, result, on, [&](detail::Workspace& workspace, const auto& mapped, const Device& device) {
      TBE_DETAIL_TRY(this->bring_in(mapped, workspace, device));
      return workspace.fill_plan<Pooling>(tables_, workspace.kept.resolved<index_t>(), device);
    });
  }

  /// Looks up a prefetched batch, with the same results as `forward` on the batch itself.
  /// @param planned What `prefetch` filled. If that ran on a stream of your own, order this call after it.
  /// @param output Receives the result, as in `forward`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the buffer holds no batch that was prefetched for this layout, or the output has the wrong shape.
  template <class Output>
  void forward(const PlanBuffer& planned, Output&& output, OptionalDevice<Device> on = {}) const {
    report(try_forward(planned, std::forward<Output>(output), on));
  }
  /// The form of `forward` that returns its error instead of throwing it.
  template <class Output>
  Status try_forward(const PlanBuffer& planned, Output&& output, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      return look_up(planned, device,
                     [&](const Batch<index_t>& rows) { return pool(rows, std::forward<Output>(output), device); });
    });
  }

  /// Does the half of `backward` that needs no gradient: it checks the batch and groups its ids by row. It reads no
  /// table, so it can run early, on another thread or stream. With keyed tables it only checks and keeps the batch: its
  /// `backward` admits the keys and groups them.
  /// @param batch The batch. The plan does not refer to its ids, offsets or weights, but it does to its `map`, if it
  ///   brings one.
  /// @param result Receives the plan.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which `backward` on this plan changes nothing.
  void plan(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) const {
    report(try_plan(batch, result, on));
  }
  /// The form of `plan` that returns its error instead of throwing it.
  Status try_plan(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) const {
    return fill_buffer(batch, result, on, [&](detail::Workspace& workspace, const auto& mapped, const Device& device) {
      return make_plan(mapped, workspace, device);
    });
  }

  /// Looks up a batch and plans its backward pass in one call, with the same results as `forward` and then `plan`.
  ///
  /// On a device with a side stream, such as `Cuda(stream).with_side_stream(other)`, the plan runs there beside the
  /// lookup. Events order the two streams, so the host does not wait, a graph can capture the call, and whatever is
  /// queued next on the main stream comes after both. Any other device runs one after the other.
  /// @param batch The ids and offsets, in device memory. A variable batch uses the buffer's own map unless it brings
  ///   one.
  /// @param output Receives the pooled rows. It is a Span, a MatrixView or, on the CPU, a container, with the shape
  ///   that `output_shape` gives.
  /// @param planned Receives the plan, for `backward(planned, gradient)`. After an error it holds none.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which `backward` on this plan changes nothing.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, PlanBuffer& planned,
               OptionalDevice<Device> on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), planned, on));
  }
  /// The form of `forward` that returns its error instead of throwing it.
  template <class Output>
  Status try_forward(const Batch<index_t>& batch, Output&& output, PlanBuffer& planned,
                     OptionalDevice<Device> on = {}) const {
    return fill_buffer(batch, planned, on, [&](detail::Workspace& workspace, const auto& mapped, const Device& device) {
      return shared_->side_by_side.run(
          device,
          [&](const Device& main) {
            return this->with_rows_found(mapped, main, [&](const Batch<index_t>& rows) {
              return pool(rows, std::forward<Output>(output), main);
            });
          },
          [&](const Device& side) { return make_plan(mapped, workspace, side); });
    });
  }

  /// Does the rest of `backward` for a batch that has been planned: it sums each distinct row's gradient, steps the
  /// optimizer once on each, and advances the count of updates.
  /// @param planned What `plan`, `prefetch` or `forward` filled. If that ran on a stream of your own, order this call
  /// after it.
  /// @param gradient The gradient of the batch's output, laid out like it.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the buffer holds no plan for this layout, the gradient has the wrong shape, or memory runs out.
  template <class Gradient>
  void backward(const PlanBuffer& planned, const Gradient& gradient, OptionalDevice<Device> on = {}) {
    report(try_backward(planned, gradient, on));
  }
  /// The form of `backward` that returns its error instead of throwing it.
  template <class Gradient>
  Status try_backward(const PlanBuffer& planned, const Gradient& gradient, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) -> Status {
      const detail::Workspace& workspace = detail::Access::contents(planned);
      const detail::BatchCopy& kept = workspace.kept;
      const bool is_unpinned =
          kept.fits<index_t>(this->layout(), shared_->keys.board()) && !kept.pin.is_current(shared_->keys.board());
      if (is_unpinned && this->layout().has_keys()) {
        TBE_DETAIL_TRY(step(kept.given<index_t>(), gradient, device));
      } else {
        if (is_unpinned) TBE_DETAIL_TRY(fill_caches(kept.given<index_t>(), device));
        TBE_DETAIL_TRY(update(workspace.plan, gradient, device));
      }
      kept.pin.finish(shared_->keys.board(), detail::queue_of(device));
      return {};
    });
  }

  /// Computes the gradient of the per-sample weights. It reads the tables, so call it before the step's `backward`. It
  /// does not compile for Sequence, which has no such weights.
  /// @param batch The batch that `forward` was given.
  /// @param gradient The gradient of the output, laid out like it.
  /// @param output Receives a float for each index, in a Span or, on the CPU, a container. It is zero where the index
  ///   names no row, is in no bag, or belongs to a feature that `Batch::weights_require_grad` turns off.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong. A bad id or bad offsets are a fault.
  template <class Gradient, class Output>
  void weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output,
                       OptionalDevice<Device> on = {}) const {
    report(try_weight_gradient(batch, gradient, std::forward<Output>(output), on));
  }
  /// The form of `weight_gradient` that returns its error instead of throwing it.
  template <class Gradient, class Output>
  Status try_weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output,
                             OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      return look_up(batch, device, [&](const Batch<index_t>& mapped) {
        if constexpr (detail::decays_globally<Optimizer>) {
          return ops::decayed_weight_gradient<Pooling>(tables_, mapped, gradient, std::forward<Output>(output),
                                                       optimizer_, device);
        } else {
          return ops::weight_gradient<Pooling>(tables_, mapped, gradient, std::forward<Output>(output), device);
        }
      });
    });
  }

  /// @}
  /// @name The gradient as a value
  /// @{

  /// Sums the gradient of each distinct row of the batch, and writes the sums out instead of stepping the optimizer.
  /// The gradient scale and limit are applied here, and the rates when the result is given to `apply`.
  /// @param batch The batch that `forward` was given.
  /// @param gradient The gradient of the output, laid out like it.
  /// @param result Receives an entry for each distinct row, sorted by table and row. A keyed table has one for each
  ///   distinct key, held or not, in the order in which they first occur.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which `apply` with this result changes nothing.
  template <class Gradient>
  void sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result,
                       OptionalDevice<Device> on = {}) {
    report(try_sparse_backward(batch, gradient, result, on));
  }
  /// The form of `sparse_backward` that returns its error instead of throwing it.
  template <class Gradient>
  Status try_sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result,
                             OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) {
      return write_to(result, [&](detail::GradientMemory& memory) {
        Batch<index_t> mapped = with_bounds(batch);
        TBE_DETAIL_TRY(workspace_.template make_room<Pooling>(this->layout(), mapped, allocator_, device));
        const auto sum = [&](const Batch<index_t>& rows) {
          TBE_DETAIL_TRY(workspace_.template fill_plan<Pooling>(tables_, rows, device));
          if (this->layout().has_keys())
            TBE_DETAIL_TRY(ops::locate_keys<Pooling>(tables_, mapped, workspace_.plan, device));
          TBE_DETAIL_TRY(memory.fit_plan(tables_, workspace_, allocator_, device));
          return ops::sparse_backward(tables_, workspace_.plan, gradient, memory.view(), workspace_.scratch.bytes(),
                                      device);
        };
        return this->layout().has_keys()
                   ? shared_->keys.template sum_by_key<Pooling>(tables_, mapped, memory.view(), device, sum)
                   : sum(mapped);
      });
    });
  }

  /// Adds up sparse gradients, steps the optimizer once on each row of the sum, and advances the count of updates.
  /// @param gradients One gradient or several, as in `apply({first, second})`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a gradient was never written or its arrays do not fit the layout, or memory runs out. An entry or
  ///   a count that is out of range is a fault, after which the step changes nothing.
  void apply(GradientList gradients, OptionalDevice<Device> on = {}) { report(try_apply(gradients, on)); }
  /// The form of `apply` that returns its error instead of throwing it.
  Status try_apply(GradientList gradients, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) {
      TBE_DETAIL_TRY(reserve_merge(gradients, device));
      return shared_->keys.admitting(device, true, [&](const detail::Admission<Device>& admission) {
        return detail::apply_gradients(tables_, gradients, optimizer_, workspace_.scratch.bytes(), admission, device);
      });
    });
  }

  /// Adds up sparse gradients into one, in which each row occurs once.
  /// @param gradients One gradient or several, as in `merge({first, second}, total)`.
  /// @param result Receives the sum, sorted by table and row.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If `result` is one of the gradients, a gradient was never written or its arrays do not fit the
  ///   layout, or memory runs out. An entry or a count that is out of range is a fault.
  void merge(GradientList gradients, GradientBuffer& result, OptionalDevice<Device> on = {}) {
    report(try_merge(gradients, result, on));
  }
  /// The form of `merge` that returns its error instead of throwing it.
  Status try_merge(GradientList gradients, GradientBuffer& result, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_apart(gradients, result));
      return write_to(result, [&](detail::GradientMemory& memory) {
        TBE_DETAIL_TRY(reserve_merge(gradients, device));
        TBE_DETAIL_TRY(memory.fit_sum(this->layout(), gradients, allocator_));
        return ops::merge(tables_, gradients, memory.view(), workspace_.scratch.bytes(), device);
      });
    });
  }

  /// Adds up sparse gradients into a dense one, with zeros in the rows that have no gradient.
  /// @param gradients One gradient or several.
  /// @param dense Receives a float for each weight of all tables, laid end to end, in a Span or, on the CPU, a
  ///   container.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If `dense` has the wrong size, a gradient was never written or its arrays do not fit the layout, or
  ///   memory runs out. An entry or a count that is out of range is a fault.
  template <class Output>
  void to_dense(GradientList gradients, Output&& dense, OptionalDevice<Device> on = {}) {
    report(try_to_dense(gradients, std::forward<Output>(dense), on));
  }
  /// The form of `to_dense` that returns its error instead of throwing it.
  template <class Output>
  Status try_to_dense(GradientList gradients, Output&& dense, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) {
      detail::require_device_memory<Device, Output>();
      TBE_DETAIL_TRY(reserve_merge(gradients, device));
      return ops::to_dense(tables_, gradients, std::forward<Output>(dense), workspace_.scratch.bytes(), device);
    });
  }

  /// Gives out the Euclidean norm of a sparse gradient, over all tables that are not frozen. The host reads nothing.
  /// @param gradient A gradient in which each row occurs once, as `sparse_backward` and `merge` write it.
  /// @param norm Receives the norm, in device memory, for NormClip::norms. It is finite if the gradient is.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the pointer is null, the gradient was never written or its arrays do not fit the layout, or
  ///   memory runs out.
  void gradient_norm(const SparseGradient& gradient, double* norm, OptionalDevice<Device> on = {}) {
    report(try_gradient_norm(gradient, norm, on));
  }
  /// The form of `gradient_norm` that returns its error instead of throwing it.
  Status try_gradient_norm(const SparseGradient& gradient, double* norm, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(reserve_merge({}, device));
      return ops::gradient_norm(tables_, gradient, norm, workspace_.scratch.bytes(), device);
    });
  }

  /// Scales a sparse gradient down in place if its Euclidean norm, over all tables that are not frozen, is past a
  /// limit. If the norm is NaN or infinite, it marks the gradient instead, so that `apply` skips it and counts that.
  /// @param gradient A gradient in which each row occurs once, as `sparse_backward` and `merge` write it.
  /// @param clip The limit, and optionally how to share it with the model's other gradients.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the limit is negative or not finite, the gradient was never written or its arrays do not fit the
  ///   layout, or memory runs out.
  void clip_by_norm(const SparseGradient& gradient, const NormClip& clip, OptionalDevice<Device> on = {}) {
    report(try_clip_by_norm(gradient, clip, on));
  }
  /// The form of `clip_by_norm` that returns its error instead of throwing it.
  Status try_clip_by_norm(const SparseGradient& gradient, const NormClip& clip, OptionalDevice<Device> on = {}) {
    return attempt_step(on, [&](const Device& device) {
      TBE_DETAIL_TRY(reserve_merge({}, device));
      return ops::clip_by_norm(tables_, gradient, clip, workspace_.scratch.bytes(), device);
    });
  }

  /// @}
  /// @name The step record
  /// What may change from step to step is kept in a StepRecord on the device. A change takes effect in the order of the
  /// device's queue, and does not wait for it.
  /// @{

  /// Copies the step record to the host, for its count of updates, seed, rate and skipped steps. It waits for the
  /// device.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the device fails.
  StepRecord step_record(OptionalDevice<Device> on = {}) const {
    StepRecord record;
    report(try_step_record(record, on));
    return record;
  }
  /// The form of `step_record` that writes to `record`, and returns its error instead of throwing it.
  Status try_step_record(StepRecord& record, OptionalDevice<Device> on = {}) const {
    return attempt(on,
                   [&](const Device& device) { return device.copy(&record, tables_.step_record(), sizeof record); });
  }

  /// Sets the learning rate of the updates that follow. The optimizer's own `lr` is only the first rate.
  /// @param value The rate of all tables, before their rate factors.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the value is negative or not finite.
  void set_learning_rate(float value, OptionalDevice<Device> on = {}) { report(try_set_learning_rate(value, on)); }
  /// The form of `set_learning_rate` that returns its error instead of throwing it.
  Status try_set_learning_rate(float value, OptionalDevice<Device> on = {}) { return set(&StepRecord::lr, value, on); }

  /// Sets one table's learning rate, as a multiple of the rate of all tables.
  /// @param table The table's place in the layout.
  /// @param value The factor, which starts at 1, or at what a PerTable list makes of the table's `lr`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or the value is negative or not finite.
  void set_rate_factor(int table, float value, OptionalDevice<Device> on = {}) {
    report(try_set_rate_factor(table, value, on));
  }
  /// The form of `set_rate_factor` that returns its error instead of throwing it.
  Status try_set_rate_factor(int table, float value, OptionalDevice<Device> on = {}) {
    return set(table, &TableStep::rate_factor, value, on);
  }

  /// Freezes a table or thaws it. The optimizer changes neither the rows of a frozen table nor their state.
  /// @param table The table's place in the layout.
  /// @param value Whether it is frozen.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table.
  void set_frozen(int table, bool value, OptionalDevice<Device> on = {}) { report(try_set_frozen(table, value, on)); }
  /// The form of `set_frozen` that returns its error instead of throwing it.
  Status try_set_frozen(int table, bool value, OptionalDevice<Device> on = {}) {
    return set(table, &TableStep::frozen, value, on);
  }

  /// Sets a factor that multiplies the output gradients that follow.
  /// @param value The factor, which starts at 1. With loss scaling it is 1 over the loss scale.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the value is negative or not finite.
  void set_gradient_scale(float value, OptionalDevice<Device> on = {}) { report(try_set_gradient_scale(value, on)); }
  /// The form of `set_gradient_scale` that returns its error instead of throwing it.
  Status try_set_gradient_scale(float value, OptionalDevice<Device> on = {}) {
    return set(&StepRecord::gradient_scale, value, on);
  }

  /// Clamps each element of the output gradients that follow, after the gradient scale has been applied.
  /// @param value The largest magnitude. 0, at which it starts, means no limit.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the value is negative or not finite.
  void set_max_gradient(float value, OptionalDevice<Device> on = {}) { report(try_set_max_gradient(value, on)); }
  /// The form of `set_max_gradient` that returns its error instead of throwing it.
  Status try_set_max_gradient(float value, OptionalDevice<Device> on = {}) {
    return set(&StepRecord::max_gradient, value, on);
  }

  /// Sets how the optimizer's results are rounded into 16-bit tables.
  /// @param value The mode, which starts as Rounding::stochastic.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the device fails.
  void set_rounding(Rounding value, OptionalDevice<Device> on = {}) { report(try_set_rounding(value, on)); }
  /// The form of `set_rounding` that returns its error instead of throwing it.
  Status try_set_rounding(Rounding value, OptionalDevice<Device> on = {}) {
    return set(&StepRecord::rounding, value, on);
  }

  /// Sets the count of updates, on which bias correction and stochastic rounding depend. It serves to resume a run.
  /// @param value The number of updates made so far.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the value is negative or past 2^62.
  void set_step(std::int64_t value, OptionalDevice<Device> on = {}) { report(try_set_step(value, on)); }
  /// The form of `set_step` that returns its error instead of throwing it.
  Status try_set_step(std::int64_t value, OptionalDevice<Device> on = {}) { return set(&StepRecord::step, value, on); }

  /// Sets the seed of stochastic rounding and of `initialize`.
  /// @param value The seed.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the device fails.
  void set_seed(std::uint64_t value, OptionalDevice<Device> on = {}) { report(try_set_seed(value, on)); }
  /// The form of `set_seed` that returns its error instead of throwing it.
  Status try_set_seed(std::uint64_t value, OptionalDevice<Device> on = {}) {
    TBE_DETAIL_TRY(set(&StepRecord::seed, value, on));
    seed_ = value;
    return {};
  }

  /// Makes the next update change nothing, and count as skipped, if a gradient holds an infinity or a NaN. The host
  /// reads nothing, so loss scaling needs no wait. That update is also *guarded*: it is skipped too for a per-sample
  /// weight or a sparse gradient that is not finite, and any row that would not stay finite keeps its values and state
  /// and counts in StepRecord::skipped_rows. If the step fails, the next is not skipped in its place.
  /// @param gradient Any values of float, Half or BFloat16: a Span, a MatrixView or, on the CPU, a container.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If its shape or its pointer is wrong.
  template <class Gradient>
  void skip_if_not_finite(const Gradient& gradient, OptionalDevice<Device> on = {}) {
    report(try_skip_if_not_finite(gradient, on));
  }
  /// The form of `skip_if_not_finite` that returns its error instead of throwing it.
  template <class Gradient>
  Status try_skip_if_not_finite(const Gradient& gradient, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) { return ops::skip_if_not_finite(tables_, gradient, device); });
  }

  /// @}
  /// @name Workspace
  /// @{

  /// Allocates now what `forward` and `backward` need for batches up to a size, so that no such step allocates.
  /// @param largest The most indices, samples and ranks of any batch.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size is negative or past a limit, or memory runs out.
  void reserve(const BatchLimits& largest, OptionalDevice<Device> on = {}) { report(try_reserve(largest, on)); }
  /// The form of `reserve` that returns its error instead of throwing it.
  Status try_reserve(const BatchLimits& largest, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(reserve_in(workspace_, largest, device));
      if constexpr (detail::decays_globally<Optimizer>)
        TBE_DETAIL_TRY(with_floats(largest.indices, device, [](Span<float> /*scratch*/) { return Status{}; }));
      return shared_->maps.use(
          device, [&](detail::MapBuffer& map) { return map.reserve(this->layout(), largest.ranks, allocator_); });
    });
  }

  /// Allocates now what a PlanBuffer needs for batches up to a size, so that planning them into it does not allocate.
  /// @param largest The most indices, samples and ranks of any batch.
  /// @param buffer The buffer, which loses the plan that it holds.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size is negative or past a limit, or memory runs out.
  void reserve(const BatchLimits& largest, PlanBuffer& buffer, OptionalDevice<Device> on = {}) const {
    report(try_reserve(largest, buffer, on));
  }
  /// The form of `reserve` that returns its error instead of throwing it.
  Status try_reserve(const BatchLimits& largest, PlanBuffer& buffer, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      detail::Workspace& workspace = detail::Access::contents(buffer);
      Capacity capacity;
      TBE_DETAIL_TRY(ops::capacity_of<Pooling>(this->layout(), largest, capacity));
      TBE_DETAIL_TRY(workspace.kept.reserve<index_t>(tables_, capacity, allocator_));
      shared_->keys.board().reserve();
      return reserve_in(workspace, largest, device);
    });
  }

  /// The bytes of device memory that the owner holds for batches and updates, beside its tables and their state.
  std::size_t workspace_bytes() const {
    return shared_ == nullptr ? 0
                              : workspace_.bytes() + shared_->maps.bytes() + shared_->rows.bytes() +
                                    shared_->keys.workspace_bytes() + shared_->caches.workspace_bytes();
  }

  /// @}
  /// @name Initial values
  /// @{

  /// Fills one table with random values, and its padding row with zeros. A value depends only on the owner's seed, the
  /// table's id, the row and the column. The optimizer state does not change.
  /// @param table The table's place in the layout.
  /// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or the distribution is wrong or too wide for `emb_t`.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  void initialize(int table, const Values& values, OptionalDevice<Device> on = {}) {
    report(try_initialize(table, values, on));
  }
  /// The form of `initialize` that returns its error instead of throwing it.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  TBE_DETAIL_OUT_OF_LINE Status try_initialize(int table, const Values& values, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) { return fill(table, values, device); });
  }

  /// Fills every table with random values from the owner's seed, and each padding row with zeros. The optimizer state
  /// does not change.
  /// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the distribution is wrong or too wide for `emb_t`.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  void initialize(const Values& values, OptionalDevice<Device> on = {}) {
    report(try_initialize(values, on));
  }
  /// The form of `initialize` that returns its error instead of throwing it.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  Status try_initialize(const Values& values, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) -> Status {
      for (int table = 0; table < this->layout().table_count(); ++table) TBE_DETAIL_TRY(fill(table, values, device));
      return {};
    });
  }

  /// Fills each table as `initialize` does, from a distribution of its own.
  /// @param values One for each table, in the order of the layout, as in `{Uniform{-1, 1}, Normal{0, 0.01F}}`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the list has another length, or a distribution is wrong or too wide for `emb_t`.
  void initialize_each(const std::vector<Distribution>& values, OptionalDevice<Device> on = {}) {
    report(try_initialize_each(values, on));
  }
  /// The form of `initialize_each` that returns its error instead of throwing it.
  Status try_initialize_each(const std::vector<Distribution>& values, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_distributions<detail::Stored<emb_t>>(values, this->layout().table_count()));
      for (int table = 0; table < this->layout().table_count(); ++table)
        TBE_DETAIL_TRY(fill(table, Span(values)[table], device));
      return {};
    });
  }

  /// Starts the listed rows afresh: each gets the values that `initialize` would give it, and new optimizer state.
  /// @param ids A table and a row for each entry, in device memory and in any order. `no_row` is dropped.
  /// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, a pointer is null, memory runs out, or the distribution is wrong or
  ///   too wide for `emb_t`. A table or row that does not exist is a fault, after which no row is written.
  template <class row_t>
  void initialize_rows(const RowIds<row_t>& ids, const Distribution& values, OptionalDevice<Device> on = {}) {
    report(try_initialize_rows(ids, values, on));
  }
  /// The form of `initialize_rows` that returns its error instead of throwing it.
  template <class row_t>
  Status try_initialize_rows(const RowIds<row_t>& ids, const Distribution& values, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_row_count(ids));
      return shared_->rows.use(device, [&](detail::Buffer& scratch) {
        TBE_DETAIL_TRY(scratch.reserve(ops::initialize_bytes(tables_, ids), allocator_, "an update"));
        PreparedUpdate update;
        TBE_DETAIL_TRY(detail::prepare_drawn_rows(tables_, ids, {values, seed_}, scratch.bytes(), update, device));
        return ids.rows.empty() ? Status{} : this->write(update, {}, device);
      });
    });
  }

  /// @}
  /// @name Publishing
  /// @{

  /// Whether the owner was made with TrainingOptions::track_changes.
  bool tracks_changes() const { return tracks_changes_; }

  /// Lists the rows that any call has written since `mark_published`. It waits for the device.
  /// @param result Receives the rows, sorted by table and row.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the owner does not track changes, or memory runs out.
  void changed_rows(ChangedRows& result, OptionalDevice<Device> on = {}) const { report(try_changed_rows(result, on)); }
  /// The form of `changed_rows` that returns its error instead of throwing it.
  Status try_changed_rows(ChangedRows& result, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      detail::RowList& list = detail::Access::contents(result);
      list.clear();
      TBE_DETAIL_TRY(check_tracking());
      for (int table = 0; table < this->layout().table_count(); ++table) {
        TBE_DETAIL_TRY(with_published(table, device, [&](const detail::PublishedKeys* keys) {
          return list.append(table, this->layout().table(table).dim, store_.table(table).changed, keys, device);
        }));
      }
      return list.upload(allocator_, device);
    });
  }

  /// Forgets which rows have changed. Call it once they have reached the server, so that a failed publication loses
  /// nothing. With keyed tables it waits for the device.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the owner does not track changes.
  void mark_published(OptionalDevice<Device> on = {}) { report(try_mark_published(on)); }
  /// The form of `mark_published` that returns its error instead of throwing it.
  Status try_mark_published(OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(check_tracking());
      // Whatever can fail comes first.
      for (const bool forgets : {false, true}) {
        for (int table = 0; table < this->layout().table_count(); ++table) {
          TBE_DETAIL_TRY(with_published(table, device, [&](detail::PublishedKeys* keys) {
            if (forgets && keys != nullptr) keys->departed.clear();
            return Status{};
          }));
        }
      }
      return store_.clear_changes(device);
    });
  }

  /// @}

 private:
  friend detail::Access;
  using On = OptionalDevice<Device>;

  /// Allocates no device memory, and so cannot fail.
  EmbeddingBags(const TrainingOptions& options, const Layout& layout, const Optimizer& optimizer, const Device& device)
      : Base(layout, options.bounds, options.allocator, device),
        optimizer_(optimizer),
        seed_(options.seed),
        tracks_changes_(options.track_changes) {}

  TBE_DETAIL_COLD Status create(const Layout& layout) {
    TBE_DETAIL_TRY(this->open(layout));
    TBE_DETAIL_TRY(detail::check_optimizers(optimizer_, layout.table_count()));
    TBE_DETAIL_TRY(detail::check_shared_settings(optimizer_, layout.table_count()));
    for (int index = 0; index < layout.table_count(); ++index) {
      const Table& table = layout.table(index);
      store_.tables()[index].set_shape({detail::format_of<detail::Stored<emb_t>>, table.dim}, table.rows);
      store_.tables()[index].slots = detail::slots_of(optimizer_, index);
    }

    TBE_DETAIL_TRY(this->allocate(layout, {tracks_changes_}));
    StepRecord record;
    record.seed = seed_;
    record.tables = store_.records().table_steps;
    record.lr = detail::first_rate(optimizer_);
    const auto first_step = [&](std::int64_t table) {
      return TableStep{detail::first_rate_factor(optimizer_, static_cast<int>(table))};
    };
    TBE_DETAIL_TRY(detail::upload_each(record.tables, layout.table_count(), first_step, device_));
    // A copy waits, so the owner is ready for any stream.
    return device_.copy(tables_.step_record(), &record, sizeof record);
  }

  /// As `attempt`, for a call that is part of a step.
  template <class Call>
  Status attempt_step(On on, const Call& call) {
    return attempt(on, [&](const Device& device) {
      detail::PendingSkip skip(tables_.step_record(), device);
      return skip.keep_if_ok(call(device));
    });
  }

  Status fill(int table, const Distribution& values, const Device& device) {
    return ops::initialize(tables_, table, values, seed_, device);
  }

  template <class Output>
  Status pool(const Batch<index_t>& batch, Output&& output, const Device& device) const {
    if constexpr (detail::decays_globally<Optimizer>) {
      return with_floats(detail::size_of(batch.indices), device, [&](Span<float> scratch) {
        return ops::decayed_forward<Pooling>(tables_, batch, std::forward<Output>(output), optimizer_, scratch, device);
      });
    } else {
      return ops::forward<Pooling>(tables_, batch, std::forward<Output>(output), device);
    }
  }

  /// Returns `call(scratch)`, with a float for each of `indices`.
  template <class Call>
  Status with_floats(std::int64_t indices, const Device& device, const Call& call) const {
    TBE_DETAIL_TRY(detail::check_count("indices", indices, limits::indices));
    return shared_->rows.use(device, [&](detail::Buffer& scratch) {
      TBE_DETAIL_TRY(scratch.reserve(static_cast<std::size_t>(indices) * sizeof(float), allocator_, "scratch"));
      return call(Span(reinterpret_cast<float*>(scratch.bytes().data()), indices));
    });
  }

  Status check_tracking() const {
    return tracks_changes_ ? Status{}
                           : detail::invalid("these tables were not made with TrainingOptions::track_changes");
  }

  /// Returns `use(keys)`, with what servers may know of a keyed table, or with null.
  template <class Use>
  Status with_published(int table, const Device& device, const Use& use) const {
    const Table& described = this->layout().table(table);
    if (!described.keys) return use(nullptr);
    return shared_->keys.with_published(detail::index_of(described, store_.table(table)), table, device,
                                        [&](detail::PublishedKeys& keys) { return use(&keys); });
  }

  /// Makes room in a buffer, and returns `write(workspace, batch, device)`.
  template <class Write>
  Status fill_buffer(const Batch<index_t>& batch, PlanBuffer& buffer, On on, const Write& write) const {
    return this->write_plan(buffer, on, [&](detail::Workspace& workspace, const Device& device) -> Status {
      Batch<index_t> mapped = with_bounds(batch);
      TBE_DETAIL_TRY(workspace.make_room<Pooling>(this->layout(), mapped, allocator_, device));
      return write(workspace, mapped, device);
    });
  }

  /// Rows change hands between a plan and its backward, so keys cannot be grouped yet.
  TBE_DETAIL_OUT_OF_LINE Status make_plan(const Batch<index_t>& mapped, detail::Workspace& workspace,
                                          const Device& device) const {
    const bool has_keys = this->layout().has_keys();
    if (has_keys || detail::has_caches(tables_)) TBE_DETAIL_TRY(this->keep(mapped, workspace.kept, device));
    return has_keys ? shared_->keys.template check<Pooling>(tables_, mapped, device)
                    : workspace.fill_plan<Pooling>(tables_, mapped, device);
  }

  Status fill_caches([[maybe_unused]] const Batch<index_t>& rows, [[maybe_unused]] const Device& device) {
    if constexpr (detail::may_cache<Device>) {
      if (!detail::has_caches(tables_)) return {};
      detail::KeySource source;
      TBE_DETAIL_TRY(detail::source_of<Pooling, Device>(tables_, rows, source));
      return shared_->caches.fill(this->cache_user(), source, nullptr, device);
    }
    return {};
  }

  /// The whole backward pass of a batch.
  template <class Gradient>
  TBE_DETAIL_OUT_OF_LINE Status step(const Batch<index_t>& batch, const Gradient& gradient, const Device& device) {
    Batch<index_t> mapped = with_bounds(batch);
    TBE_DETAIL_TRY(workspace_.template make_room<Pooling>(this->layout(), mapped, allocator_, device));
    const auto train = [&](const Batch<index_t>& rows) {
      TBE_DETAIL_TRY(workspace_.template fill_plan<Pooling>(tables_, rows, device));
      TBE_DETAIL_TRY(fill_caches(rows, device));
      return update(workspace_.plan, gradient, device);
    };
    if (!this->layout().has_keys()) return train(mapped);
    // A call that is going to fail must admit nothing.
    detail::Geometry geometry;
    TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables_, mapped, geometry));
    TBE_DETAIL_TRY(detail::values_of<Device>(gradient).fit(geometry, "gradient"));
    TBE_DETAIL_TRY(shared_->caches.reserve(this->cache_user(), detail::size_of(mapped.indices), false, device));
    const auto admit = [&](Span<index_t> rows) {
      return shared_->keys.template admit<Pooling>(tables_, mapped, rows, detail::KeyPurpose::update, device);
    };
    return shared_->keys.with_resolved(mapped, device, admit, train);
  }

  template <class Gradient>
  TBE_DETAIL_OUT_OF_LINE Status update(const Plan& planned, const Gradient& gradient, On on) {
    const Device& device = on.or_else(device_);
    TBE_DETAIL_TRY(workspace_.reserve_scratch(this->layout(), planned.capacity(), allocator_, device));
    return ops::backward(tables_, planned, gradient, optimizer_, workspace_.scratch.bytes(), device);
  }

  template <class T>
  Status set(T StepRecord::*member, T value, On on) {
    return attempt(on, [&](const Device& device) { return ops::set(tables_.step_record(), member, value, device); });
  }

  template <class T>
  Status set(int table, T TableStep::*member, T value, On on) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      return ops::set(store_.records().table_steps + table, member, value, device);
    });
  }

  /// A failure must not leave the previous gradient looking like this one.
  template <class Write>
  static Status write_to(GradientBuffer& buffer, Write write) {
    detail::GradientMemory& memory = detail::Access::contents(buffer);
    const Status status = detail::without_throwing([&] { return write(memory); });
    if (!status.ok()) memory.forget();
    return status;
  }

  Status reserve_merge(GradientList gradients, On on) {
    TBE_DETAIL_TRY(detail::check_count("entries of sparse gradients", detail::entries_in(gradients), limits::indices));
    return workspace_.scratch.reserve(ops::merge_bytes(this->layout(), gradients, on.or_else(device_)), allocator_,
                                      "scratch");
  }

  Status reserve_in(detail::Workspace& workspace, const BatchLimits& largest, On on) const {
    Capacity capacity;
    TBE_DETAIL_TRY(ops::capacity_of<Pooling>(this->layout(), largest, capacity));
    TBE_DETAIL_TRY(workspace.reserve(this->layout(), capacity, allocator_, on.or_else(device_)));
    TBE_DETAIL_TRY(shared_->keys.reserve(this->layout(), capacity.indices, on.or_else(device_)));
    TBE_DETAIL_TRY(shared_->caches.reserve(this->cache_user(), capacity.indices, true, on.or_else(device_)));
    return workspace.map.reserve(this->layout(), largest.ranks, allocator_);
  }

  Optimizer optimizer_;
  std::uint64_t seed_;
  bool tracks_changes_;
  detail::EmptiedByMove<detail::Workspace> workspace_;
};

TBE_NAMESPACE_END
