// The owner of a set of trainable tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "buffers.hpp"
#include "core/config.hpp"
#include "core/options.hpp"
#include "cpu/device.hpp"
#include "detail/owners/owner.hpp"
#include "detail/owners/table_store.hpp"
#include "ops/backward.hpp"
#include "ops/initialize.hpp"
#include "ops/sparse.hpp"
#include "ops/step.hpp"
#include "policies/pooling.hpp"
#include "policies/sgd.hpp"

TBE_NAMESPACE_BEGIN

/// Tables that start at zero, their optimizer state, and the workspace of a training step.
///
/// Threads may share an owner for its const calls. `plan` and `prepare_update` may also run beside an update; the other
/// const calls may not.
template <class index_t, class emb_t = float, class Optimizer = Sgd, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI EmbeddingBags : public detail::Owner<index_t, detail::TableStore<emb_t>, Pooling, Device> {
  using Base = detail::Owner<index_t, detail::TableStore<emb_t>, Pooling, Device>;
  using Base::allocator_, Base::device_, Base::look_up, Base::report, Base::shared_, Base::store_, Base::with_bounds;
  using typename Base::On;

 public:
  explicit EmbeddingBags(const Layout& layout, const Optimizer& optimizer = {}, const Device& device = {})
      : EmbeddingBags(layout, optimizer, TrainingOptions{}, device) {}

  EmbeddingBags(const Layout& layout, const Optimizer& optimizer, const TrainingOptions& options,
                const Device& device = {})
      : EmbeddingBags(optimizer, options, device) {
    check(create(layout));
  }

  /// Leaves `result` as it was on failure.
  static Status try_create(std::optional<EmbeddingBags>& result, const Layout& layout, const Optimizer& optimizer = {},
                           const TrainingOptions& options = {}, const Device& device = {}) {
    EmbeddingBags bags(optimizer, options, device);
    TBE_DETAIL_TRY(bags.create(layout));
    result = std::move(bags);
    return {};
  }

  using Base::tables;
  const Optimizer& optimizer() const { return optimizer_; }

  // Training.

  /// See `ops::weight_gradient`. Call it before `backward`.
  template <class Gradient, class Output>
  void weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output, On on = {}) const {
    report(try_weight_gradient(batch, gradient, std::forward<Output>(output), on));
  }
  template <class Gradient, class Output>
  Status try_weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output, On on = {}) const {
    return look_up(batch, on, [&](const Batch<index_t>& mapped) {
      return ops::weight_gradient<Pooling>(tables(), mapped, gradient, std::forward<Output>(output),
                                           on.or_else(device_));
    });
  }

  /// One optimizer step for each distinct row of the batch. `gradient` is laid out like the output.
  template <class Gradient>
  void backward(const Batch<index_t>& batch, const Gradient& gradient, On on = {}) {
    report(try_backward(batch, gradient, on));
  }
  template <class Gradient>
  Status try_backward(const Batch<index_t>& batch, const Gradient& gradient, On on = {}) {
    TBE_DETAIL_TRY(make_plan(batch, workspace_, on));
    return update(workspace_.plan, gradient, on);
  }

  /// The part of `backward` that needs no gradient, to run early on another thread or stream. See `ops::plan`.
  void plan(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) const { report(try_plan(batch, result, on)); }
  Status try_plan(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) const {
    return make_plan(batch, detail::Access::contents(result), on);
  }

  /// The rest of `backward`, for a batch that was planned.
  template <class Gradient>
  void backward(const PlanBuffer& planned, const Gradient& gradient, On on = {}) {
    report(try_backward(planned, gradient, on));
  }
  template <class Gradient>
  Status try_backward(const PlanBuffer& planned, const Gradient& gradient, On on = {}) {
    return update(detail::Access::contents(planned).plan, gradient, on);
  }

  // The gradient as a value. See `ops/sparse.hpp`.

  /// `backward` without the update.
  template <class Gradient>
  void sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result, On on = {}) {
    report(try_sparse_backward(batch, gradient, result, on));
  }
  template <class Gradient>
  Status try_sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result,
                             On on = {}) {
    return write_to(result, [&](detail::GradientMemory& memory) {
      TBE_DETAIL_TRY(make_plan(batch, workspace_, on));
      TBE_DETAIL_TRY(memory.resize(this->layout(), workspace_.plan.capacity().indices, allocator_));
      return ops::sparse_backward(tables(), workspace_.plan, gradient, memory.view, workspace_.scratch.bytes(),
                                  on.or_else(device_));
    });
  }

  /// One optimizer step on the sum of one or more gradients, as in `apply({first, second})`.
  void apply(detail::Gradients gradients, On on = {}) { report(try_apply(gradients, on)); }
  Status try_apply(detail::Gradients gradients, On on = {}) {
    TBE_DETAIL_TRY(reserve_merge(gradients, on));
    return ops::apply(tables(), gradients, optimizer_, workspace_.scratch.bytes(), on.or_else(device_));
  }

  /// Their sum, in a buffer that is none of them.
  void merge(detail::Gradients gradients, GradientBuffer& result, On on = {}) {
    report(try_merge(gradients, result, on));
  }
  Status try_merge(detail::Gradients gradients, GradientBuffer& result, On on = {}) {
    TBE_DETAIL_TRY(detail::check_apart(gradients, result));
    return write_to(result, [&](detail::GradientMemory& memory) {
      TBE_DETAIL_TRY(reserve_merge(gradients, on));
      TBE_DETAIL_TRY(memory.resize(this->layout(), detail::entries_in(gradients), allocator_));
      return ops::merge(tables(), gradients, memory.view, workspace_.scratch.bytes(), on.or_else(device_));
    });
  }

  /// Their sum, laid out like all tables end to end.
  template <class Output>
  void to_dense(detail::Gradients gradients, Output&& dense, On on = {}) {
    report(try_to_dense(gradients, std::forward<Output>(dense), on));
  }
  template <class Output>
  Status try_to_dense(detail::Gradients gradients, Output&& dense, On on = {}) {
    detail::require_device_memory<Device, Output>();
    TBE_DETAIL_TRY(reserve_merge(gradients, on));
    return ops::to_dense(tables(), gradients, std::forward<Output>(dense), workspace_.scratch.bytes(),
                         on.or_else(device_));
  }

  /// Scales a gradient down, in place, to a norm over all tables.
  void clip_by_norm(const SparseGradient& gradient, const NormClip& clip, On on = {}) {
    report(try_clip_by_norm(gradient, clip, on));
  }
  Status try_clip_by_norm(const SparseGradient& gradient, const NormClip& clip, On on = {}) {
    TBE_DETAIL_TRY(reserve_merge({}, on));
    return ops::clip_by_norm(this->layout(), gradient, clip, workspace_.scratch.bytes(), on.or_else(device_));
  }

  // The step record. Changes take effect in the order of the device's queue, and do not wait for it.

  /// A copy of the record, for its step, seed, rate and skipped steps. Waits for the device.
  StepRecord step_record(On on = {}) const {
    StepRecord record;
    report(try_step_record(record, on));
    return record;
  }
  Status try_step_record(StepRecord& record, On on = {}) const {
    return on.or_else(device_).copy(&record, tables().step_record(), sizeof record);
  }

  /// The rate of all tables.
  void set_learning_rate(float value, On on = {}) { report(try_set_learning_rate(value, on)); }
  Status try_set_learning_rate(float value, On on = {}) { return set(&StepRecord::lr, value, on); }

  /// One table's rate, as a multiple of that.
  void set_rate_factor(int table, float value, On on = {}) { report(try_set_rate_factor(table, value, on)); }
  Status try_set_rate_factor(int table, float value, On on = {}) {
    return set(table, &TableStep::rate_factor, value, on);
  }

  /// A frozen table and its state do not change.
  void set_frozen(int table, bool value, On on = {}) { report(try_set_frozen(table, value, on)); }
  Status try_set_frozen(int table, bool value, On on = {}) { return set(table, &TableStep::frozen, value, on); }

  /// Multiplies the gradients that follow: 1 over the loss scale.
  void set_gradient_scale(float value, On on = {}) { report(try_set_gradient_scale(value, on)); }
  Status try_set_gradient_scale(float value, On on = {}) { return set(&StepRecord::gradient_scale, value, on); }

  /// Clamps each element of the gradients that follow, after scaling. 0 means no limit.
  void set_max_gradient(float value, On on = {}) { report(try_set_max_gradient(value, on)); }
  Status try_set_max_gradient(float value, On on = {}) { return set(&StepRecord::max_gradient, value, on); }

  /// How updates are stored into 16-bit tables.
  void set_rounding(Rounding value, On on = {}) { report(try_set_rounding(value, on)); }
  Status try_set_rounding(Rounding value, On on = {}) { return set(&StepRecord::rounding, value, on); }

  /// The number of updates made so far.
  void set_step(std::int64_t value, On on = {}) { report(try_set_step(value, on)); }
  Status try_set_step(std::int64_t value, On on = {}) { return set(&StepRecord::step, value, on); }

  /// The seed of stochastic rounding and of `initialize`.
  void set_seed(std::uint64_t value, On on = {}) { report(try_set_seed(value, on)); }
  Status try_set_seed(std::uint64_t value, On on = {}) {
    seed_ = value;
    return set(&StepRecord::seed, value, on);
  }

  /// Makes the next update change nothing if any element of `gradient` is infinite or NaN.
  template <class Gradient>
  void skip_if_not_finite(const Gradient& gradient, On on = {}) {
    report(try_skip_if_not_finite(gradient, on));
  }
  template <class Gradient>
  Status try_skip_if_not_finite(const Gradient& gradient, On on = {}) {
    return ops::skip_if_not_finite(tables(), gradient, on.or_else(device_));
  }

  // Memory.

  /// Allocates now what batches up to this size will need, so that no step does.
  void reserve(const BatchLimits& largest, On on = {}) { report(try_reserve(largest, on)); }
  Status try_reserve(const BatchLimits& largest, On on = {}) {
    TBE_DETAIL_TRY(reserve_in(workspace_, largest, on));
    return shared_->map.reserve(this->layout(), largest.ranks, allocator_);
  }

  /// The same for a plan's own memory.
  void reserve(const BatchLimits& largest, PlanBuffer& buffer, On on = {}) const {
    report(try_reserve(largest, buffer, on));
  }
  Status try_reserve(const BatchLimits& largest, PlanBuffer& buffer, On on = {}) const {
    return reserve_in(detail::Access::contents(buffer), largest, on);
  }

  /// What the owner holds for batches, beside its tables and state.
  std::size_t workspace_bytes() const {
    return workspace_.bytes() + shared_->map.bytes() + shared_->rows.bytes().size();
  }

  // Rows.

  /// Random values for one table, from the owner's seed. See `ops::initialize`.
  void initialize(int table, Uniform values, On on = {}) { report(try_initialize(table, values, on)); }
  Status try_initialize(int table, Uniform values, On on = {}) {
    return ops::initialize(tables(), table, values, seed_, on.or_else(device_));
  }

  /// The same for every table.
  void initialize(Uniform values, On on = {}) { report(try_initialize(values, on)); }
  Status try_initialize(Uniform values, On on = {}) {
    for (int table = 0; table < this->layout().table_count(); ++table)
      TBE_DETAIL_TRY(try_initialize(table, values, on));
    return {};
  }

  /// Sets whole rows from host memory, rounded to the nearest `emb_t`. Returns when done.
  void write_rows(int table, std::int64_t first_row, detail::HostFloats values, On on = {}) {
    report(try_write_rows(table, first_row, values, on));
  }
  Status try_write_rows(int table, std::int64_t first_row, detail::HostFloats values, On on = {}) {
    return store_.write_rows(table, first_row, values, on.or_else(device_));
  }

  /// Copies whole rows to host memory. Returns when done.
  void read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    report(try_read_rows(table, first_row, values, on));
  }
  Status try_read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    return store_.read_rows(table, first_row, values, on.or_else(device_));
  }

  /// Views of a table and its optimizer state, in device memory.
  const TableMemory<emb_t>& memory(int table) const {
    report(detail::check_table_number(this->layout(), table));
    return store_.memory(table);
  }

  // Publishing. These need TrainingOptions::track_changes.

  bool tracks_changes() const { return tracks_changes_; }

  /// The rows that any call has written since `mark_published`. Waits for the device.
  void changed_rows(ChangedRows& result, On on = {}) const { report(try_changed_rows(result, on)); }
  Status try_changed_rows(ChangedRows& result, On on = {}) const {
    detail::RowList& list = detail::Access::contents(result);
    list.clear();
    TBE_DETAIL_TRY(check_tracking());
    for (int table = 0; table < this->layout().table_count(); ++table)
      TBE_DETAIL_TRY(
          list.append(table, this->layout().table(table).dim, store_.memory(table).changed, on.or_else(device_)));
    return list.upload(allocator_, on.or_else(device_));
  }

  /// Forgets the changes. Call it once they have reached the server, so that a failed publication loses nothing.
  void mark_published(On on = {}) { report(try_mark_published(on)); }
  Status try_mark_published(On on = {}) {
    TBE_DETAIL_TRY(check_tracking());
    return store_.clear_changes(on.or_else(device_));
  }

 private:
  EmbeddingBags(const Optimizer& optimizer, const TrainingOptions& options, const Device& device)
      : Base(options.bounds, options.allocator, device),
        optimizer_(optimizer),
        seed_(options.seed),
        tracks_changes_(options.track_changes) {}

  TBE_DETAIL_COLD Status create(const Layout& layout) {
    detail::require_optimizer<Optimizer>();
    TBE_DETAIL_TRY(detail::check_optimizer(optimizer_));
    TBE_DETAIL_TRY(this->open(layout));
    const auto state = detail::state_of(optimizer_);
    TBE_DETAIL_TRY(store_.create(layout, {state.slots, tracks_changes_}, allocator_, device_));
    StepRecord record;
    record.seed = seed_;
    record.tables = store_.table_steps();
    record.lr = static_cast<float>(optimizer_.lr);
    // A copy waits, so the owner is ready for any stream.
    return device_.copy(tables().step_record(), &record, sizeof record);
  }

  Status check_tracking() const {
    return tracks_changes_ ? Status{}
                           : detail::invalid("these tables were not made with TrainingOptions::track_changes");
  }

  Status make_plan(const Batch<index_t>& batch, detail::Workspace& workspace, On on) const {
    return workspace.make_plan<Pooling>(tables(), with_bounds(batch), allocator_, on.or_else(device_));
  }

  template <class Gradient>
  Status update(const Plan& planned, const Gradient& gradient, On on) {
    const Device& device = on.or_else(device_);
    TBE_DETAIL_TRY(workspace_.reserve_scratch(this->layout(), planned.capacity(), allocator_, device));
    return ops::backward(tables(), planned, gradient, optimizer_, workspace_.scratch.bytes(), device);
  }

  template <class T>
  Status set(T StepRecord::*member, T value, On on) {
    return ops::set(tables().step_record(), member, value, on.or_else(device_));
  }

  template <class T>
  Status set(int table, T TableStep::*member, T value, On on) {
    TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
    return ops::set(store_.table_steps() + table, member, value, on.or_else(device_));
  }

  /// A failure must not leave the previous gradient looking like this one.
  template <class Write>
  static Status write_to(GradientBuffer& buffer, Write write) {
    detail::GradientMemory& memory = detail::Access::contents(buffer);
    const Status status = write(memory);
    if (!status.ok()) memory.view = {};
    return status;
  }

  Status reserve_merge(detail::Gradients gradients, On on) {
    const std::int64_t entries = detail::entries_in(gradients);
    TBE_DETAIL_TRY(detail::check_count("entries of sparse gradients", entries, limits::indices));
    return workspace_.scratch.reserve(ops::merge_bytes(this->layout(), entries, on.or_else(device_)), allocator_,
                                      "scratch");
  }

  Status reserve_in(detail::Workspace& workspace, const BatchLimits& largest, On on) const {
    Capacity capacity;
    TBE_DETAIL_TRY(ops::capacity_of<Pooling>(this->layout(), largest, capacity));
    TBE_DETAIL_TRY(workspace.reserve(this->layout(), capacity, allocator_, on.or_else(device_)));
    return workspace.map.reserve(this->layout(), largest.ranks, allocator_);
  }

  Optimizer optimizer_;
  std::uint64_t seed_;
  bool tracks_changes_;
  detail::Workspace workspace_;
};

TBE_NAMESPACE_END
