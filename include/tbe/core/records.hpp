// The two records that live on the device: what changes from step to step, and what went wrong.
#pragma once

#include <cfloat>

#include "detail/decay_clock.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// How an update stores fp32 weights into a 16-bit table.
enum class Rounding : std::int32_t {
  stochastic,  ///< Up or down with the odds that make it unbiased, so that small steps add up.
  nearest,     ///< To the nearest value, with ties to even.
};

/// How far a table's global decay has come. These three numbers belong wherever you store the optimizer's state.
struct DecayClock {
  double unit = 0;    ///< The logarithm of the share of a row that one unit of time leaves, or 0 before any decay.
  double pace = 1;    ///< The units of time in a step, at the latest rate.
  double origin = 0;  ///< The time is this plus the count of updates times `pace`.

  /// @cond The rest is for kernels, which keep `unit` and `pace` to values that a float holds.
  detail::DecayRule rule{};

  /// The clock that shows the same time after `steps`, and goes on at the rate `lr`.
  TBE_HOST_DEVICE DecayClock at_rate(std::int64_t steps, float lr) const {
    constexpr float negligible = -1e-18F;  // As a unit, it could make the time overflow.
    const float kept = detail::log_kept(lr * rule.weight_decay);
    DecayClock clock = *this;
    if (unit == 0 && kept < negligible) clock.unit = kept;
    clock.pace = kept < negligible ? kept / static_cast<float>(clock.unit) : 0;
    clock.origin += static_cast<double>(steps) * (pace - clock.pace);
    return clock;
  }

  /// It is never the mark of a row that has not stepped.
  TBE_HOST_DEVICE float time_after(std::int64_t steps) const {
    return detail::max(static_cast<float>(origin + static_cast<double>(steps) * pace), FLT_MIN);
  }

  TBE_HOST_DEVICE bool acts_in(std::int64_t step_number) const {
    return rule.exists() && step_number >= rule.start_iter;
  }

  TBE_HOST_DEVICE detail::OwedDecay owed_after(std::int64_t steps) const {
    return acts_in(steps + 1) ? detail::OwedDecay{time_after(steps), static_cast<float>(unit), rule.lower_bound}
                              : detail::OwedDecay{};
  }
  /// @endcond
};

/// One table's part of the step record.
struct TableStep {
  float rate_factor = 1;  ///< Multiplies the learning rate for this table.
  bool frozen = false;    ///< If set, neither the table's rows nor their state change.
  DecayClock decay{};     ///< Only an optimizer with global decay uses it.
};

/// What an update reads when it runs, rather than when it is queued. The caller's own kernels may write it.
struct StepRecord {
  std::int64_t step = 0;     ///< Updates made so far. Only an update advances it.
  std::uint64_t seed = 0;    ///< The seed of stochastic rounding.
  float lr = 0;              ///< The learning rate.
  float gradient_scale = 1;  ///< Multiplies the output's gradient: 1 over the loss scale.
  float max_gradient = 0;    ///< Then clamps each of its elements to plus or minus this. 0 means no limit.
  Rounding rounding = Rounding::stochastic;  ///< How the updated weights of a 16-bit table are rounded.
  /// If it is not 0, the next update only clears it and counts itself in `skipped_steps`. An update that fails or has
  /// no bags clears it too, as does a failed call on sparse gradients.
  std::int32_t skip = 0;
  std::int64_t skipped_steps = 0;  ///< The number of updates that `skip` has stopped.
  TableStep* tables = nullptr;     ///< Optional: one for each table, in device memory.
  /// If it is not 0, the next update clears it and is guarded: it skips values that are not finite without a fault.
  std::int32_t guard = 0;
  std::int32_t guarded = 0;  ///< Whether the latest update was guarded.
  /// The number of times that an update has left a row and its state as they were, since they would not stay finite.
  std::int64_t skipped_rows = 0;
  /// For optimizers with a `counter_slot`, such as CounterAdagrad: 1 more than the largest counter of their tables,
  /// evicted keys included, when that was last looked for.
  float max_counter = 1;
  bool allow_not_finite = false;  ///< Lets an update that is not guarded store infinities and NaNs.
};

namespace detail {

TBE_HOST_DEVICE DecayClock clock_in_force(const TableStep& table, float lr, std::int64_t steps) {
  return table.decay.at_rate(steps, table.frozen ? 0 : lr * table.rate_factor);
}

TBE_HOST_DEVICE OwedDecay owed_decay(const TableStep& table, const StepRecord& record) {
  return clock_in_force(table, record.lr, record.step).owed_after(record.step);
}

}  // namespace detail

/// Ids dropped under `Bounds::skip`. A training step sees each id twice, so the passes count apart.
struct SkippedIds {
  std::uint64_t forward = 0;   ///< Those that lookups have dropped.
  std::uint64_t backward = 0;  ///< Those that plans have dropped.
};

/// Where a device that runs behind the host keeps the first fault until it is read. The CPU returns a fault from the
/// call instead. A record lives in device memory, and all zeros are an empty one.
struct FaultRecord {
  Fault fault;                   ///< The fault, or one whose code is `ok`. The caller's own kernels may test it.
  std::uint64_t precedence = 0;  ///< How the device's threads agree on the first fault.
  /// A routing fault that no update has met yet. The next update on the tables of this record changes nothing.
  Fault stops_update;
  std::uint32_t lock = 0;  ///< Held while a thread writes a fault.
  SkippedIds skipped;      ///< The ids dropped so far.
  /// How the threads of a running routing operation agree on its lowest bad place: the complement of that, or 0.
  std::uint64_t pending = 0;
  Fault taken;                     ///< Where a reader moves the fault under the lock, to copy it from.
  std::uint32_t* alarm = nullptr;  ///< Optional: a word of page-locked host memory, which is 1 while there is a fault.
};

/// The `FaultPoller` of a device whose calls return their own faults.
struct NoFaultPoller {
  /// Has nothing to allocate, and succeeds.
  static Status open() { return {}; }
  /// Has no fault to fetch, and succeeds.
  template <class Device>
  static Status poll(FaultRecord* /*record*/, const Device& /*device*/) {
    return {};
  }
  /// Has no fetched fault to return, and succeeds.
  static Status collect() { return {}; }
};

TBE_NAMESPACE_END
