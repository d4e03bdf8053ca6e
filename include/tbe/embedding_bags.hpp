// The owner of a set of trainable tables.
#pragma once

#include "detail/model/gradient_calls.hpp"
#include "ops/backward.hpp"
#include "ops/rows.hpp"
#include "table_owner.hpp"

TBE_NAMESPACE_BEGIN

/// Owns trainable tables, their optimizer state, and the workspace of a training step. The tables start at zero. Its
/// base, TableOwner, has `forward`, `prefetch` and the calls on rows, says how errors and faults are reported, and
/// describes `index_t`, `Pooling` and `Device`.
///
/// Threads may share an owner for its const calls. `plan` and `prepare_update` may also run beside an update; the other
/// const calls may not. `prefetch` says what it may run beside. An owner can be moved but not copied.
///
/// @tparam emb_t The type of the weights: `float`, Half, BFloat16, or a type that StoredAs admits.
/// @tparam Optimizer One of the library's, such as RowwiseAdagrad, your own, or a PerTable list of them.
template <class index_t, class emb_t = float, class Optimizer = Sgd, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI EmbeddingBags : public TableOwner<index_t, emb_t, Pooling, Device> {
  using Base = TableOwner<index_t, emb_t, Pooling, Device>;
  using Base::attempt, Base::bound, Base::model, Base::report, Base::request_for, Base::state_;
  using typename Base::Lease;

 public:
  using typename Base::On;

  /// Allocates the tables and their optimizer state, and returns when they are ready.
  /// @param optimizer Its settings, and the first learning rate.
  /// @param options The bounds mode, the seed, the allocator, and whether to track changed rows.
  /// @throws Error If the layout, a setting of the optimizer or the allocator is wrong, or memory runs out. Sequence
  ///   refuses tables of different widths.
  TBE_DETAIL_OUT_OF_LINE EmbeddingBags(const Layout& layout, const Optimizer& optimizer, const TrainingOptions& options,
                                       const Device& device = {})
      : EmbeddingBags(options, layout, optimizer, device) {
    report(create(options, nullptr));
  }

  /// The same with the default TrainingOptions.
  explicit EmbeddingBags(const Layout& layout, const Optimizer& optimizer = {}, const Device& device = {})
      : EmbeddingBags(layout, optimizer, TrainingOptions{}, device) {}

  /// The `try_` form of the constructor. It puts the new owner in `result`, which a failure leaves as it was.
  TBE_DETAIL_OUT_OF_LINE static Status try_create(std::optional<EmbeddingBags>& result, const Layout& layout,
                                                  const Optimizer& optimizer = {}, const TrainingOptions& options = {},
                                                  const Device& device = {}) {
    const auto allocate = [&](EmbeddingBags& bags) { return bags.create(options, nullptr); };
    return Base::try_make(result, allocate, options, layout, optimizer, device);
  }

  /// As the constructor, for tables that lie in the caller's device memory, which must outlive the owner. It leaves the
  /// weights and the optimizer's state as they are. Such tables cannot `grow`. `memory` has an entry for each table,
  /// with its weights and the state that the optimizer needs. The owner allocates the `index`, `key_counts`, `changed`
  /// and `cache` that it needs and that are left out.
  /// @throws Error If the layout or a setting is wrong, a table's memory does not fit them, or memory runs out.
  static EmbeddingBags borrow(const Layout& layout, Span<const TableMemory<emb_t>> memory,
                              const Optimizer& optimizer = {}, const TrainingOptions& options = {},
                              const Device& device = {}) {
    EmbeddingBags bags(options, layout, optimizer, device);
    bags.report(bags.create(options, &memory));
    return bags;
  }
  static Status try_borrow(std::optional<EmbeddingBags>& result, const Layout& layout,
                           Span<const TableMemory<emb_t>> memory, const Optimizer& optimizer = {},
                           const TrainingOptions& options = {}, const Device& device = {}) {
    const auto allocate = [&](EmbeddingBags& bags) { return bags.create(options, &memory); };
    return Base::try_make(result, allocate, options, layout, optimizer, device);
  }

  /// The optimizer that the owner was made with. Its `lr` is the first rate; `step_record` has the one in force.
  const Optimizer& optimizer() const { return optimizer_; }

  using Base::forward, Base::try_forward;

  /// @name Training
  /// A `gradient` is that of the output which `forward` gave for the same batch, and is laid out like it: a Span, a
  /// MatrixView or, on the CPU, a container, of float, Half or BFloat16. These calls fail if a size or a pointer is
  /// wrong, or memory runs out. A bad id or bad offsets are a fault, after which the step of that batch or of its plan
  /// changes nothing. A row that would not stay finite is a fault of `backward` too, but only it is left as it was.
  /// @{

  /// Sums the gradient of each distinct row of the batch, steps the optimizer once on each of those rows, and advances
  /// the count of updates. Other rows and their state do not change. A batch with no bags is no step at all. Keyed
  /// tables admit the batch's keys, but train only those that `forward` read: keys that had a row, and new ones whose
  /// row starts at zeros and is summed. Caches take in its rows.
  template <class Gradient>
  void backward(const Batch<index_t>& batch, const Gradient& gradient, On on = {}) {
    report(try_backward(batch, gradient, on));
  }
  template <class Gradient>
  Status try_backward(const Batch<index_t>& batch, const Gradient& gradient, On on = {}) {
    return step(request_for(batch), detail::values_of<Device>(gradient), on);
  }

  /// Does the half of `backward` that needs no gradient: it checks the batch and groups its ids by row. It reads no
  /// table, so it can run early, on another thread or stream. With keyed tables it only checks and keeps the batch: its
  /// `backward` admits the keys and groups them. The plan in `result` keeps a copy of the batch, and refers only to its
  /// `map`, if it brings one.
  void plan(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) const { report(try_plan(batch, result, on)); }
  Status try_plan(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) const {
    return this->fill_plan(batch, detail::Intent::plan, result, on);
  }

  /// Looks up a batch and plans its backward pass in one call, with the same results as `forward` and then `plan`. A
  /// variable batch uses the buffer's own map unless it brings one. After an error, `planned` holds no plan.
  ///
  /// On a device with a side stream, such as `Cuda(stream).with_side_stream(other)`, the plan runs there beside the
  /// lookup. Events order the two streams, so the host does not wait, a graph can capture the call, and whatever is
  /// queued next on the main stream comes after both. Any other device runs one after the other.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, PlanBuffer& planned, On on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), planned, on));
  }
  template <class Output>
  Status try_forward(const Batch<index_t>& batch, Output&& output, PlanBuffer& planned, On on = {}) const {
    const auto values = detail::output_of<Device>(std::forward<Output>(output));
    const Status status = attempt(on, [&](Lease& lease, const Device& device) -> Status {
      detail::PlanState& plan = Base::state_of(planned);
      detail::Request request = request_for(planned);
      detail::Work work;
      request.fresh = &work.batch;
      TBE_DETAIL_TRY(model().prepare(request_for(batch).batch, detail::Intent::plan, plan, lease, work));
      const auto look_up = [&] { return this->look_up(request, values, lease, device); };
      if (work.is_planned) return look_up();
      const auto group = [&](const Device& side) { return this->group(plan.batch, plan.plan, work, side); };
      return lease.side_by_side(device, look_up, group);
    });
    return this->or_late_fault(Base::clear_unless_ok(planned, status), detail::Intent::read, on);
  }

  /// Does the rest of `backward` for a batch that `plan`, `prefetch` or `forward` has planned. If that ran on a stream
  /// of your own, order this call after it.
  /// @throws Error If the buffer holds no plan for this layout.
  template <class Gradient>
  void backward(const PlanBuffer& planned, const Gradient& gradient, On on = {}) {
    report(try_backward(planned, gradient, on));
  }
  template <class Gradient>
  Status try_backward(const PlanBuffer& planned, const Gradient& gradient, On on = {}) {
    return step(request_for(planned), detail::values_of<Device>(gradient), on);
  }

  /// Computes the gradient of the per-sample weights. It reads the tables, so call it before the step's `backward`. It
  /// does not compile for Sequence, which has no such weights. `output` receives a float for each index, in a Span or,
  /// on the CPU, a container. It is zero where the index names no row, is in no bag, or belongs to a feature that
  /// `Batch::weights_require_grad` turns off.
  template <class Gradient, class Output>
  void weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output, On on = {}) const {
    report(try_weight_gradient(batch, gradient, std::forward<Output>(output), on));
  }
  template <class Gradient, class Output>
  Status try_weight_gradient(const Batch<index_t>& batch, const Gradient& gradient, Output&& output, On on = {}) const {
    detail::require_device_memory<Device, Output>();
    return differentiate(request_for(batch), detail::values_of<Device>(gradient), std::forward<Output>(output), on);
  }

  /// The same for the batch of a plan, with the rows that its `forward` reads. It fails if the plan's `backward` has
  /// changed them since.
  template <class Gradient, class Output>
  void weight_gradient(const PlanBuffer& planned, const Gradient& gradient, Output&& output, On on = {}) const {
    report(try_weight_gradient(planned, gradient, std::forward<Output>(output), on));
  }
  template <class Gradient, class Output>
  Status try_weight_gradient(const PlanBuffer& planned, const Gradient& gradient, Output&& output, On on = {}) const {
    detail::require_device_memory<Device, Output>();
    return differentiate(request_for(planned), detail::values_of<Device>(gradient), std::forward<Output>(output), on);
  }

  /// @}
  /// @name The gradient as a value
  /// `gradients` are one sparse gradient or several, as in `apply({first, second})`. A call that takes any fails if one
  /// was never written or its arrays do not fit the layout, or if memory runs out. In `gradients`, an entry or a count
  /// that is out of range is a fault.
  /// @{

  /// As `backward`, but writes the sums out instead of stepping the optimizer. The gradient scale and limit are applied
  /// here, and the rates when the result is given to `apply`.
  ///
  /// `result` receives an entry for each distinct row, sorted by table and row. A keyed table has one for each distinct
  /// key, held or not, in the order in which they first occur. A key that will not be trained has zeros.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. A bad id or bad offsets are a fault, after
  ///   which `apply` with this result changes nothing.
  template <class Gradient>
  void sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result, On on = {}) {
    report(try_sparse_backward(batch, gradient, result, on));
  }
  template <class Gradient>
  Status try_sparse_backward(const Batch<index_t>& batch, const Gradient& gradient, GradientBuffer& result,
                             On on = {}) {
    return forget_unless_ok(result, sum(request_for(batch), detail::values_of<Device>(gradient), result, on));
  }

  /// The same for the batch of a plan. A prefetched one has an entry for each key that it reads, in the order of their
  /// rows, and its `apply` counts no second step.
  template <class Gradient>
  void sparse_backward(const PlanBuffer& planned, const Gradient& gradient, GradientBuffer& result, On on = {}) {
    report(try_sparse_backward(planned, gradient, result, on));
  }
  template <class Gradient>
  Status try_sparse_backward(const PlanBuffer& planned, const Gradient& gradient, GradientBuffer& result, On on = {}) {
    return forget_unless_ok(result, sum(request_for(planned), detail::values_of<Device>(gradient), result, on));
  }

  /// Adds up sparse gradients, steps the optimizer once on each row of the sum, and advances the count of updates.
  /// After a fault in them it changes nothing. A row that would not stay finite is a fault too, but only it is left as
  /// it was.
  void apply(GradientList gradients, On on = {}) { report(try_apply(gradients, on)); }
  Status try_apply(GradientList gradients, On on = {}) {
    const Status status = attempt_step(on, [&](Lease& lease, const Device& device) -> Status {
      detail::Reduction<float> sum{};
      GradientCalls calls(model(), lease, device);
      TBE_DETAIL_TRY(calls.plan_apply(detail::Access::contents(gradients), sum));
      if constexpr (detail::is_library_device<Device> && !Device::on_host) {
        if (sum.kept != nullptr)
          return finish_step(nullptr, detail::stages::update<emb_t>(bound(), sum.unwritten(), optimizer_, device));
      }
      return finish_step(nullptr, detail::stages::update<emb_t>(bound(), sum, optimizer_, device));
    });
    return this->or_late_fault(status, detail::Intent::train, on);
  }

  /// Adds up sparse gradients into `result`, in which each row occurs once, sorted by table and row.
  /// @throws Error If `result` is one of the gradients.
  void merge(GradientList gradients, GradientBuffer& result, On on = {}) { report(try_merge(gradients, result, on)); }
  Status try_merge(GradientList gradients, GradientBuffer& result, On on = {}) {
    return attempt_step(on, [&](Lease& lease, const Device& device) -> Status {
      const detail::GradientArguments& given = detail::Access::contents(gradients);
      detail::GradientMemory& memory = detail::Access::contents(result);
      TBE_DETAIL_TRY(given.check_apart_from(memory));
      const auto add_up = [&] { return GradientCalls(model(), lease, device).merge(given, memory); };
      return forget_unless_ok(result, detail::without_throwing(add_up));
    });
  }

  /// Adds up sparse gradients into `dense`, with zeros in the rows that have no gradient. It receives a float for each
  /// weight of all tables, laid end to end, in a Span or, on the CPU, a container.
  /// @throws Error If `dense` has the wrong size.
  template <class Output>
  void to_dense(GradientList gradients, Output&& dense, On on = {}) {
    report(try_to_dense(gradients, std::forward<Output>(dense), on));
  }
  template <class Output>
  Status try_to_dense(GradientList gradients, Output&& dense, On on = {}) {
    detail::require_device_memory<Device, Output>();
    const Span<float> values(std::forward<Output>(dense));
    return attempt_step(on, [&](Lease& lease, const Device& device) {
      return GradientCalls(model(), lease, device).to_dense(detail::Access::contents(gradients), values);
    });
  }

  /// Gives out the Euclidean norm of a sparse gradient, over all tables that are not frozen. The host reads nothing.
  /// @param gradient A gradient in which each row occurs once, as `sparse_backward` and `merge` write it.
  /// @param norm Receives the norm, in device memory, for NormClip::norms. It is finite if the gradient is.
  /// @throws Error If the pointer is null.
  void gradient_norm(const SparseGradient& gradient, double* norm, On on = {}) {
    report(try_gradient_norm(gradient, norm, on));
  }
  Status try_gradient_norm(const SparseGradient& gradient, double* norm, On on = {}) {
    return measure(gradient, norm, on);
  }

  /// The same for a buffer, whose arrays it does not need.
  void gradient_norm(const GradientBuffer& gradient, double* norm, On on = {}) {
    report(try_gradient_norm(gradient, norm, on));
  }
  Status try_gradient_norm(const GradientBuffer& gradient, double* norm, On on = {}) {
    return measure(gradient, norm, on);
  }

  /// Scales a sparse gradient down in place if its Euclidean norm, over all tables that are not frozen, is past a
  /// limit. If the norm is NaN or infinite, it marks the gradient instead, so that `apply` skips it and counts that.
  /// @param gradient A gradient in which each row occurs once, as `sparse_backward` and `merge` write it.
  /// @param clip The limit, and optionally how to share it with the model's other gradients.
  /// @throws Error If the limit is negative or not finite.
  void clip_by_norm(const SparseGradient& gradient, const NormClip& clip, On on = {}) {
    report(try_clip_by_norm(gradient, clip, on));
  }
  Status try_clip_by_norm(const SparseGradient& gradient, const NormClip& clip, On on = {}) {
    return scale_down(gradient, clip, on);
  }

  /// The same for a buffer, whose arrays it does not need.
  void clip_by_norm(const GradientBuffer& gradient, const NormClip& clip, On on = {}) {
    report(try_clip_by_norm(gradient, clip, on));
  }
  Status try_clip_by_norm(const GradientBuffer& gradient, const NormClip& clip, On on = {}) {
    return scale_down(gradient, clip, on);
  }

  /// @}
  /// @name The step record
  /// What may change from step to step is kept in a StepRecord on the device. A change takes effect in the order of the
  /// device's queue, and does not wait for it. A call that sets a float fails if it is negative or not finite.
  /// @{

  /// Waits for the device, and copies the step record to the host: its count of updates, seed, rate and skipped steps.
  StepRecord step_record(On on = {}) const {
    StepRecord record;
    report(try_step_record(record, on));
    return record;
  }
  Status try_step_record(StepRecord& record, On on = {}) const {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) -> Status {
      return device.copy(&record, bound().list.step, sizeof record);
    });
  }

  /// Sets the learning rate of the updates that follow, for all tables and before their rate factors. The optimizer's
  /// own `lr` is only the first rate.
  void set_learning_rate(float value, On on = {}) { report(try_set_learning_rate(value, on)); }
  Status try_set_learning_rate(float value, On on = {}) { return set(&StepRecord::lr, value, on); }

  /// Sets one table's learning rate, as a multiple of the rate of all tables. That factor starts at 1, or at what a
  /// PerTable list makes of the table's `lr`.
  void set_rate_factor(int table, float value, On on = {}) { report(try_set_rate_factor(table, value, on)); }
  Status try_set_rate_factor(int table, float value, On on = {}) {
    return set(table, &TableStep::rate_factor, value, on);
  }

  /// Freezes a table or thaws it. The optimizer changes neither the rows of a frozen table nor their state.
  void set_frozen(int table, bool value, On on = {}) { report(try_set_frozen(table, value, on)); }
  Status try_set_frozen(int table, bool value, On on = {}) { return set(table, &TableStep::frozen, value, on); }

  /// Sets a factor on the output gradients that follow. It starts at 1. With loss scaling it is 1 over the loss scale.
  void set_gradient_scale(float value, On on = {}) { report(try_set_gradient_scale(value, on)); }
  Status try_set_gradient_scale(float value, On on = {}) { return set(&StepRecord::gradient_scale, value, on); }

  /// Clamps each element of the output gradients that follow to this magnitude, after the gradient scale has been
  /// applied. 0, at which it starts, means no limit.
  void set_max_gradient(float value, On on = {}) { report(try_set_max_gradient(value, on)); }
  Status try_set_max_gradient(float value, On on = {}) { return set(&StepRecord::max_gradient, value, on); }

  /// Sets how the optimizer's results are rounded into 16-bit tables. It starts as Rounding::stochastic.
  void set_rounding(Rounding value, On on = {}) { report(try_set_rounding(value, on)); }
  Status try_set_rounding(Rounding value, On on = {}) { return set(&StepRecord::rounding, value, on); }

  /// Turns off, or on again, the check that keeps infinities and NaNs out of the rows and their state.
  /// @param value Whether an update that is not guarded stores them, with no fault. It starts as false.
  void set_allow_not_finite(bool value, On on = {}) { report(try_set_allow_not_finite(value, on)); }
  Status try_set_allow_not_finite(bool value, On on = {}) { return set(&StepRecord::allow_not_finite, value, on); }

  /// Sets the count of updates, on which bias correction and stochastic rounding depend. It serves to resume a run.
  /// @throws Error If the value is negative or past 2^62.
  void set_step(std::int64_t value, On on = {}) { report(try_set_step(value, on)); }
  Status try_set_step(std::int64_t value, On on = {}) { return set(&StepRecord::step, value, on); }

  /// Sets the seed of stochastic rounding and of `initialize`.
  void set_seed(std::uint64_t value, On on = {}) { report(try_set_seed(value, on)); }
  Status try_set_seed(std::uint64_t value, On on = {}) {
    TBE_DETAIL_TRY(set(&StepRecord::seed, value, on));
    seed_ = value;
    return {};
  }

  /// Makes the next update change nothing, and count as skipped, if a gradient holds an infinity or a NaN. The host
  /// reads nothing, so loss scaling needs no wait. That update is also *guarded*: it is skipped too for a per-sample
  /// weight or a sparse gradient that is not finite, and a row that would not stay finite is no fault, but only counts
  /// in StepRecord::skipped_rows. If the step fails, the next is not skipped in its place.
  /// @param gradient Any values of float, Half or BFloat16: a Span, a MatrixView or, on the CPU, a container.
  /// @throws Error If its shape or its pointer is wrong.
  template <class Gradient>
  void skip_if_not_finite(const Gradient& gradient, On on = {}) {
    report(try_skip_if_not_finite(gradient, on));
  }
  template <class Gradient>
  Status try_skip_if_not_finite(const Gradient& gradient, On on = {}) {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) -> Status {
      return ops::skip_if_not_finite(this->tables(), gradient, device);
    });
  }

  /// @}
  /// @name Workspace
  /// `largest` has the most indices, samples and ranks of any batch. `reserve` fails if one is negative or past a
  /// limit, or if memory runs out.
  /// @{

  /// Allocates now what `forward` and `backward` need for batches up to a size, so that no such step allocates.
  void reserve(const BatchLimits& largest, On on = {}) { report(try_reserve(largest, on)); }
  Status try_reserve(const BatchLimits& largest, On on = {}) {
    return attempt(on, [&](Lease& lease) { return reserve_for(nullptr, largest, lease); });
  }

  /// Allocates now what a PlanBuffer needs for batches up to a size, so that planning them into it does not allocate.
  /// The buffer loses the plan that it holds.
  void reserve(const BatchLimits& largest, PlanBuffer& buffer, On on = {}) const {
    report(try_reserve(largest, buffer, on));
  }
  Status try_reserve(const BatchLimits& largest, PlanBuffer& buffer, On on = {}) const {
    return attempt(on, [&](Lease& lease) { return reserve_for(&Base::state_of(buffer), largest, lease); });
  }

  /// The bytes of device memory that the owner holds for batches and updates, beside its tables and their state.
  std::size_t workspace_bytes() const { return state_ == nullptr ? 0 : model().workspace_bytes(); }

  /// @}
  /// @name Initial values
  /// Each of the `values` is a Uniform, a Normal, a TruncatedNormal or a Distribution. A call fails if one is wrong, or
  /// too wide for `emb_t`.
  /// @{

  /// Fills one table with random values, and its padding row with zeros. A value depends only on the owner's seed, the
  /// table's id, the row and the column. The optimizer state does not change. Keys to come start from the same
  /// distribution, unless their `Keys::initial` has been set, and references into the `layout` then end.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  void initialize(int table, const Values& values, On on = {}) {
    report(try_initialize(table, values, on));
  }
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  TBE_DETAIL_OUT_OF_LINE Status try_initialize(int table, const Values& values, On on = {}) {
    return fill({table, std::int64_t{table} + 1}, on, [&](int /*table*/) { return Distribution(values); });
  }

  /// The same for every table.
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  void initialize(const Values& values, On on = {}) {
    report(try_initialize(values, on));
  }
  template <class Values = Uniform, std::enable_if_t<std::is_convertible_v<const Values&, Distribution>, int> = 0>
  Status try_initialize(const Values& values, On on = {}) {
    return fill({0, this->layout().table_count()}, on, [&](int /*table*/) { return Distribution(values); });
  }

  /// Fills each table as `initialize` does, from a distribution of its own.
  /// @param values One for each table, in the order of the layout, as in `{Uniform{-1, 1}, Normal{0, 0.01F}}`.
  /// @throws Error If the list has another length.
  void initialize_each(const std::vector<Distribution>& values, On on = {}) { report(try_initialize_each(values, on)); }
  Status try_initialize_each(const std::vector<Distribution>& values, On on = {}) {
    const int tables = this->layout().table_count();
    if (state_ != nullptr && detail::size_of(values) != tables)
      return detail::invalid("the layout has {} tables, but the list has {} distributions", tables, values.size())
          .in_table(detail::size_of(values) < tables ? static_cast<int>(values.size()) : -1);
    for (int table = 0; table < tables; ++table)
      TBE_DETAIL_TRY(detail::check_distribution(Span(values)[table], format).in_table(table));
    return fill({0, tables}, on, [&](int table) { return Span(values)[table]; });
  }

  /// Starts the listed rows afresh: each gets the values that `initialize` would give it, and new optimizer state. The
  /// `ids` are a table and a row for each entry, in device memory and in any order. `no_row` is dropped.
  /// @throws Error If the lists differ in length, a pointer is null, or memory runs out. A table or row that does not
  ///   exist is a fault, after which no row is written.
  template <class row_t>
  void initialize_rows(const RowIds<row_t>& ids, const Distribution& values, On on = {}) {
    report(try_initialize_rows(ids, values, on));
  }
  template <class row_t>
  Status try_initialize_rows(const RowIds<row_t>& ids, const Distribution& values, On on = {}) {
    return this->attempt_change(on, [&](Lease& lease, const Device& device) -> Status {
      Span<std::byte> scratch;
      TBE_DETAIL_TRY(detail::stages::check<Device>(bound(), ids));
      TBE_DETAIL_TRY(model().scratch(ops::initialize_bytes(this->tables(), ids), lease, scratch));
      PreparedUpdate update(scratch);
      TBE_DETAIL_TRY(detail::stages::draw<emb_t>(bound(), ids, values, seed_, update, device));
      return model().commit(update, {}, lease);
    });
  }

  /// @}
  /// @name Publishing
  /// @{

  /// Whether the owner was made with TrainingOptions::track_changes.
  bool tracks_changes() const { return state_ != nullptr && model().store().tracks_changes; }

  /// Lists the rows that any call has written since `mark_published`, sorted by table and row. It waits for the device.
  /// @throws Error If the owner does not track changes, memory runs out, or saves have meanwhile seen more keys leave a
  ///   table than twice its capacity.
  void changed_rows(ChangedRows& result, On on = {}) const { report(try_changed_rows(result, on)); }
  Status try_changed_rows(ChangedRows& result, On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().changed_rows(detail::Access::contents(result), lease); });
  }

  /// Forgets which rows have changed. Call it once they have reached the server, so that a failed publication loses
  /// nothing. Once a delta has been saved, a call that follows `changed_rows` leaves the rows for the next delta.
  /// Any other drops them, and a server that lacks them refuses that delta. It may wait for the device.
  /// @throws Error If the owner does not track changes.
  void mark_published(On on = {}) { report(try_mark_published(on)); }
  Status try_mark_published(On on = {}) {
    return attempt(on, [&](Lease& lease) { return model().mark_published(lease); });
  }

  /// @}

 private:
  friend detail::Access;

  using GradientCalls = detail::GradientCalls<Device, typename Base::ModelDevice>;
  static constexpr RowFormat format = detail::format_of<detail::Stored<emb_t>>;

  /// Allocates no device memory.
  EmbeddingBags(const TrainingOptions& options, const Layout& layout, const Optimizer& optimizer, const Device& device)
      : Base(layout, options.bounds, device), optimizer_(optimizer), seed_(options.seed) {}

  /// `lent` is null if the owner is to allocate the tables.
  TBE_DETAIL_COLD Status create(const TrainingOptions& options, const Span<const TableMemory<emb_t>>* lent) {
    const Layout& layout = this->layout();
    TBE_DETAIL_TRY(detail::check_layout(layout, detail::list_of<Pooling>()));
    TBE_DETAIL_TRY(detail::check_optimizers(optimizer_, layout.table_count()));
    if (lent != nullptr) TBE_DETAIL_TRY(detail::check_memory_count(layout, lent->size()));
    const auto shape_of = [&](std::size_t index) {
      const Table& table = layout.tables()[index];
      const auto place = static_cast<int>(index);
      detail::TableShape shape = lent != nullptr ? detail::TableShape(detail::bytes_of((*lent)[index]), table.dim)
                                                 : detail::TableShape({format, table.dim}, table.rows);
      shape.slots = detail::slots_of(optimizer_, place);
      shape.step.rate_factor = detail::first_rate_factor(optimizer_, place);
      shape.step.decay.rule =
          detail::with_optimizer(optimizer_, place, [](const auto& own) { return detail::decay_rule_of(own); });
      return shape;
    };
    if constexpr (detail::any_has<detail::DecayHook, Optimizer>) {
      state_->optimizer = std::make_shared<Optimizer>(optimizer_);
      state_->weigh = [](const typename Base::State& state, detail::ResolvedBatch& batch, float* to,
                         const Device& device) {
        return detail::stages::weigh<index_t>(detail::Access::contents(state.tables), batch,
                                              *static_cast<const Optimizer*>(state.optimizer.get()), to, device);
      };
    }
    const StepRecord record{0, seed_, detail::first_rate(optimizer_)};
    TBE_DETAIL_TRY(
        Base::create({layout.tables().size(), shape_of}, options.allocator, {{}, {}, options.track_changes, record}));
    if constexpr (detail::any_has<detail::ZeroStartHook, Optimizer>) {
      const auto start_at_zero = [&](const auto& /*own*/, detail::Range among) -> Status {
        for (auto table = static_cast<int>(among.begin); table < among.end; ++table)
          TBE_DETAIL_TRY(model().suggest_start(table, Uniform{0, 0}, this->device()));
        return this->device().copy(nullptr, nullptr, 0);
      };
      TBE_DETAIL_TRY(detail::each_stretch<detail::ZeroStartHook>(optimizer_, layout.table_count(), start_at_zero));
    }
    return detail::check_update<Device>(bound(), optimizer_);
  }

  /// As `attempt`, for a call that is part of a step. If it fails, the next step is not skipped in its place.
  template <class Call>
  Status attempt_step(On on, const Call& call) {
    const detail::WithQueues<Device, detail::AtHome> at_home(this->home());
    detail::PendingSkip skip(this->tables().step_record(), on.or_else(this->device()));
    return skip.keep_if_ok(attempt(on, call));
  }

  /// An update that has refused a row has still stepped the others.
  Status finish_step(detail::PlanState* plan, const Status& status) {
    if (!status.ok() && status.code() != Code::not_finite) return status;
    model().note_step(plan, detail::Intent::train);
    model().note_change(/*is_step=*/true);
    return status;
  }

  template <class T>
  TBE_DETAIL_OUT_OF_LINE Status step(detail::Request request, const detail::Values<T>& gradient, On on) {
    const Status status = attempt_step(on, [&](Lease& lease, const Device& device) -> Status {
      detail::Work work;
      detail::Reduction<std::remove_const_t<T>> sum;
      request.values = &gradient;
      request.scans = detail::any_has<detail::CounterHook, Optimizer>;
      TBE_DETAIL_TRY(model().resolve(request, detail::Intent::train, lease, work));
      TBE_DETAIL_TRY(this->group(work.batch, work.plan, work, device));
      TBE_DETAIL_TRY(detail::reduction_of(bound(), work.plan, gradient, work.scratch, sum));
      return finish_step(request.plan, detail::stages::update<emb_t>(bound(), sum, optimizer_, device));
    });
    return this->or_late_fault(status, detail::Intent::train, on);
  }

  template <class T>
  TBE_DETAIL_OUT_OF_LINE Status sum(detail::Request request, const detail::Values<T>& gradient, GradientBuffer& result,
                                    On on) {
    return attempt_step(on, [&](Lease& lease, const Device& device) -> Status {
      detail::Work work;
      detail::Reduction<std::remove_const_t<T>> sum;
      detail::GradientMemory& memory = detail::Access::contents(result);
      request.values = &gradient;
      TBE_DETAIL_TRY(model().resolve(request, detail::Intent::sum, lease, work));
      TBE_DETAIL_TRY(model().number(work, lease));
      GradientCalls calls(model(), lease, device);
      TBE_DETAIL_TRY(calls.open(work, memory, detail::pools<Pooling>));
      TBE_DETAIL_TRY(this->group(work.batch, work.plan, work, device));
      TBE_DETAIL_TRY(detail::reduction_of(bound(), work.plan, gradient, work.scratch, sum));
      TBE_DETAIL_TRY(calls.store(work, sum, memory));
      model().note_step(request.plan, detail::Intent::sum);
      return {};
    });
  }

  Status measure(const detail::ListedGradient& gradient, double* norm, On on) {
    if (Device::has_data && norm == nullptr) return detail::invalid("the norm is a null pointer");
    return attempt(on, [&](Lease& lease, const Device& device) {
      return GradientCalls(model(), lease, device).norm(gradient, {{}, {}, {}, norm, nullptr});
    });
  }

  Status scale_down(const detail::ListedGradient& gradient, const NormClip& clip, On on) {
    return attempt_step(on, [&](Lease& lease, const Device& device) {
      return GradientCalls(model(), lease, device).norm(gradient, {{}, {}, clip, nullptr, nullptr});
    });
  }

  template <class T>
  Status differentiate(detail::Request request, const detail::Values<T>& gradient, Span<float> result, On on) const {
    return attempt(on, [&](Lease& lease, const Device& device) -> Status {
      detail::Work work;
      request.values = &gradient;
      request.follows_lookup = true;
      lease.keep_apart({request.origin(), result.data()});
      TBE_DETAIL_TRY(model().resolve(request, detail::Intent::read, lease, work));
      TBE_DETAIL_TRY(
          detail::stages::weight_gradient<index_t, emb_t, Pooling>(bound(), work.batch, gradient, result, device));
      work.batch.weights = result.data();
      return detail::stages::weigh<index_t>(bound(), work.batch, optimizer_, result.data(), device);
    });
  }

  /// `values(table)` is the distribution of each of `tables`.
  template <class Values>
  Status fill(detail::Range tables, On on, const Values& values) {
    return this->attempt_rewrite("initialize", on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(lease.pause());
      for (auto table = static_cast<int>(tables.begin); table < tables.end; ++table) model().expect_start(table);
      for (auto table = static_cast<int>(tables.begin); table < tables.end; ++table) {
        TBE_DETAIL_TRY(ops::initialize(this->tables(), table, values(table), seed_, device));
        TBE_DETAIL_TRY(model().suggest_start(table, values(table), lease.device));
        if constexpr (detail::any_has<detail::DecayHook, Optimizer>)
          TBE_DETAIL_TRY(model().forgive_decay({table, {0, this->layout().table(table).rows}}, lease.device));
      }
      return {};
    });
  }

  template <class T>
  Status set(T StepRecord::*member, T value, On on) {
    return attempt(
        on, [&](Lease& /*lease*/, const Device& device) { return ops::set(bound().list.step, member, value, device); });
  }

  template <class T>
  Status set(int table, T TableStep::*member, T value, On on) {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      return ops::set(model().store().table_steps + table, member, value, device);
    });
  }

  /// A failure must not leave the previous gradient looking like this one.
  static Status forget_unless_ok(GradientBuffer& buffer, const Status& status) {
    if (!status.ok()) detail::Access::contents(buffer).forget();
    return status;
  }

  Status reserve_for(detail::PlanState* plan, const BatchLimits& largest, Lease& lease) const {
    detail::Request request = request_for(Batch<index_t>());
    request.plan = plan;
    request.weighs = state_->weigh != nullptr;
    return model().reserve(request, largest, lease);
  }

  Optimizer optimizer_;
  std::uint64_t seed_;
};

TBE_NAMESPACE_END
