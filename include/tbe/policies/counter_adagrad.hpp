// Row-wise Adagrad that counts each row's updates, and treats rare and frequent rows differently.
#pragma once

#include "../core/records.hpp"
#include "detail/absence.hpp"
#include "rowwise_adagrad.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A row's counter after an update that comes `gap` steps after its last.
TBE_HOST_DEVICE float counted(float counter, float gap, int halflife) {
  if (halflife > 0) return 1 + counter * ::exp2f(-gap / static_cast<float>(halflife));
  return halflife == 0 ? 1 : counter + 1;
}

}  // namespace detail

/// How CounterAdagrad's `weight_decay` acts. `n` is the row's counter, and `H` is `counter_halflife`.
enum class CounterDecay {
  l2,         ///< Counts in the accumulator, and shrinks the row by `H / n` times its rate times `weight_decay`.
  decoupled,  ///< Shrinks the row by `H / n * lr * weight_decay`.
  /// Shrinks the row by `lr * weight_decay` for each step since its last update, and its step for each but one. If `H`
  /// is -1 the row's rate is multiplied by `sqrt(n)`. If it is -2, `min(lr * n, adjustment_ub)` stands for `lr`.
  adagradw,
};

/// How CounterAdagrad changes the rate of a row whose counter `n` is past `tail_id_threshold`. `M` is
/// StepRecord::max_counter, and `U` is `adjustment_ub`.
enum class CounterRate {
  equal,          ///< It does not.
  tail_increase,  ///< Multiplies it by `pow(M / (n + 1), U)`, held between 1 and 10.
  tail_decrease,  ///< Multiplies it by `pow((n + 1) / M, U)`, held between 0.1 and 1.
  counter_sgd,    ///< Replaces it with `lr / (sqrt(U * n) + eps)`.
};

/// Row-wise Adagrad whose rate and decay depend on how often a row occurs. It is FBGEMM's mode `COUNTER`.
class CounterAdagrad {
 public:
  static constexpr const char* tag = "counter_adagrad";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;                       ///< The first learning rate.
  float eps = 1e-8F;                      ///< Keeps the divisor away from zero.
  float weight_decay = 0;                 ///< How strongly the rows that occur are pulled towards zero.
  CounterDecay decay = CounterDecay::l2;  ///< How `weight_decay` acts.
  /// The steps in which a counter halves. If it is negative a counter never fades, and if it is 0 a counter is
  /// always 1. A `weight_decay` needs a positive one, except under CounterDecay::adagradw.
  int counter_halflife = -1;
  std::int64_t adjustment_iter = -1;  ///< Up to this step the counters are kept, but change neither rates nor decay.
  CounterRate learning_rate_mode = CounterRate::equal;  ///< How a row's counter changes its rate.
  float adjustment_ub = 1;                              ///< The strength of that change.
  float tail_id_threshold = 0;                          ///< A row whose counter is at most this keeps its rate.
  /// Whether that threshold is a share of StepRecord::max_counter. The product is rounded down.
  bool threshold_is_ratio = false;
  /// StepRecord::max_counter is found anew before each step whose number is a multiple of this.
  int max_counter_update_freq = 1000;

  /// Three slots, "accumulator", "last_step" and "counter", each with a float for each row.
  auto state() const { return State{PerRow{"accumulator"}, PerRow{"last_step"}, PerRow{"counter"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"eps", eps},
                      Setting{"weight_decay", weight_decay},
                      Setting{"decay", static_cast<float>(decay)},
                      Setting{"counter_halflife", static_cast<float>(counter_halflife)},
                      Setting{"adjustment_iter", static_cast<float>(adjustment_iter)},
                      Setting{"learning_rate_mode", static_cast<float>(learning_rate_mode)},
                      Setting{"adjustment_ub", adjustment_ub},
                      Setting{"tail_id_threshold", tail_id_threshold},
                      Setting{"threshold_is_ratio", threshold_is_ratio ? 1.0F : 0.0F},
                      Setting{"max_counter_update_freq", static_cast<float>(max_counter_update_freq)}};
  }
  /// Refuses, by its name, a setting that is out of range, and a decay that would grow the weights or do nothing.
  Status check() const {
    if (max_counter_update_freq < 1) return {Code::invalid_argument, "max_counter_update_freq must be at least 1"};
    if (weight_decay > 0 && decay != CounterDecay::adagradw && counter_halflife <= 0)
      return {Code::invalid_argument, "this weight_decay is a multiple of counter_halflife, which must be positive"};
    return check_settings({{"eps", eps},
                           {"weight_decay", weight_decay},
                           {"adjustment_ub", adjustment_ub},
                           {"tail_id_threshold", tail_id_threshold}});
  }

  static constexpr int counter_slot = 2;  ///< The state slot whose largest value StepRecord::max_counter follows.
  /// How often the library looks for that value, in steps. It is 0 if the rule does not read it.
  int counter_period() const { return reads_max_counter() ? max_counter_update_freq : 0; }

  /// Whether the rule reads StepRecord::max_counter.
  bool reads_max_counter() const {
    return learning_rate_mode != CounterRate::equal &&
           (learning_rate_mode != CounterRate::counter_sgd || threshold_is_ratio);
  }

  /// Works out what all rows of a table share in this step.
  TBE_HOST_DEVICE void prepare(const Step& step, const StepRecord& record = {}) {
    max_counter_ = record.max_counter;
    threshold_ = threshold_is_ratio ? ::floorf(tail_id_threshold * max_counter_) : tail_id_threshold;
    steps_adjusted_ = static_cast<float>(step.number - detail::max<std::int64_t>(adjustment_iter, -1));
    log_kept_ = detail::log_kept(step.lr * weight_decay);
  }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator, float& last_step,
                                  float& counter) const {
    const float gap = detail::advance_mark(last_step, step.number);
    counter = detail::counted(counter, gap, counter_halflife);
    const float added = decay == CounterDecay::l2 ? weight_decay : 0;
    const auto square = [&](auto w, auto g) TBE_INLINE_LAMBDA { return (g + added * w) * (g + added * w); };
    accumulator += sum(square, weights, gradient) * (1 / static_cast<float>(step.dim));
    const Move move = move_for(step.lr, quotient_or_zero(1.0F, sqrt(accumulator) + eps), counter, gap);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w = move.kept * w - move.rate * g; }, weights, gradient);
  }

 private:
  struct Move {
    float kept;
    float rate;
  };

  /// `scale` is what plain Adagrad multiplies the rate by.
  TBE_HOST_DEVICE Move move_for(float table_rate, float scale, float counter, float gap) const {
    const float plain = table_rate * scale;
    if (steps_adjusted_ <= 0) return {1, plain};
    float rate = counter > threshold_ ? adjusted_rate(table_rate, plain, counter) : plain;
    if (decay != CounterDecay::adagradw) {
      const float strength = static_cast<float>(counter_halflife) / counter * weight_decay;
      return {1 - strength * (decay == CounterDecay::l2 ? plain : table_rate), rate};
    }
    if (counter_halflife == -1) rate = plain * sqrt(counter);
    if (counter_halflife == -2) rate = minimum(table_rate * counter, adjustment_ub) * scale;
    const float steps = minimum(gap, steps_adjusted_);
    const float missed = steps <= 1 ? 1 : ::expf((steps - 1) * log_kept_);
    return {missed * (1 - table_rate * weight_decay), missed * rate};
  }

  TBE_HOST_DEVICE float adjusted_rate(float table_rate, float plain, float counter) const {
    if (learning_rate_mode == CounterRate::equal) return plain;
    if (learning_rate_mode == CounterRate::counter_sgd)
      return quotient_or_zero(table_rate, sqrt(adjustment_ub * counter) + eps);
    const float rarity = minimum(maximum(::powf(max_counter_ / (counter + 1), adjustment_ub), 1.0F), 10.0F);
    return learning_rate_mode == CounterRate::tail_increase ? plain * rarity : plain / rarity;
  }

  float max_counter_ = 1;
  float threshold_ = 0;
  float steps_adjusted_ = 0;
  float log_kept_ = 0;  // Of the share of a row that each missed step leaves.
};

/// Row-wise Adagrad that clips a row's gradient to the norm `n * max(weight_norm_coefficient * norm(w), lower_bound)`,
/// where `n` is the row's counter. The accumulator takes the whole gradient. It is FBGEMM's mode `COWCLIP`.
struct CowClipAdagrad {
  static constexpr const char* tag = "cowclip_adagrad";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;                   ///< The first learning rate.
  float eps = 1e-8F;                  ///< Keeps the divisor away from zero.
  float weight_decay = 0;             ///< How strongly the rows that occur are pulled towards zero.
  Decay decay = Decay::l2;            ///< How `weight_decay` acts.
  float weight_norm_coefficient = 1;  ///< The limit for each count, as a multiple of the row's norm.
  float lower_bound = 1e-5F;          ///< The least limit for each count, which lets a row of zeros move.
  /// The steps in which a counter halves. If it is negative a counter never fades, and with 0 a counter is always 1.
  int counter_halflife = -1;

  /// Three slots, "accumulator", "last_step" and "counter", each with a float for each row.
  auto state() const { return State{PerRow{"accumulator"}, PerRow{"last_step"}, PerRow{"counter"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"eps", eps},
                      Setting{"weight_decay", weight_decay},
                      Setting{"decay", static_cast<float>(decay)},
                      Setting{"weight_norm_coefficient", weight_norm_coefficient},
                      Setting{"lower_bound", lower_bound},
                      Setting{"counter_halflife", static_cast<float>(counter_halflife)}};
  }
  /// Refuses, by its name, a setting that is negative or not finite, and a limit that would let nothing be learned.
  Status check() const {
    if (weight_norm_coefficient == 0 && lower_bound == 0)
      return {Code::invalid_argument, "weight_norm_coefficient and lower_bound are both 0, so no row could learn"};
    return check_settings({{"eps", eps},
                           {"weight_decay", weight_decay},
                           {"weight_norm_coefficient", weight_norm_coefficient},
                           {"lower_bound", lower_bound}});
  }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator, float& last_step,
                                  float& counter) const {
    counter = detail::counted(counter, detail::advance_mark(last_step, step.number), counter_halflife);
    const float added = decay == Decay::l2 ? weight_decay : 0;
    const float kept = decay == Decay::l2 ? 1 : 1 - step.lr * weight_decay;
    for_each([&](auto w, auto& g) TBE_INLINE_LAMBDA { g += added * w; }, weights, gradient);
    const float length = norm_of(gradient);
    const float limit = counter * maximum(weight_norm_coefficient * norm_of(weights), lower_bound);
    accumulator += length * (length / static_cast<float>(step.dim));
    const float rate = quotient_or_zero(step.lr, sqrt(accumulator) + eps) * (length > limit ? limit / length : 1);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w = kept * w - rate * g; }, weights, gradient);
  }
};

TBE_NAMESPACE_END
