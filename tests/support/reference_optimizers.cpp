#include "reference_optimizers.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <string>

namespace test {
namespace {

double squares(const double* values, std::size_t count) {
  double total = 0;
  for (std::size_t d = 0; d < count; ++d) total += values[d] * values[d];
  return total;
}

double mean_square(const std::vector<double>& values) {
  return squares(values.data(), values.size()) / static_cast<double>(values.size());
}

void sgd(const Settings& /*s*/, const ReferenceRow& r) {
  for (std::size_t d = 0; d < r.g.size(); ++d) r.w[d] -= r.lr * r.g[d];
}

void rowwise_adagrad(const Settings& s, const ReferenceRow& r) {
  std::vector<double> decayed = r.g;
  for (std::size_t d = 0; d < r.g.size() && !s.decoupled; ++d) decayed[d] += s.weight_decay * r.w[d];
  *r.state[0] += mean_square(decayed);
  const double rate = r.lr / (std::sqrt(*r.state[0]) + s.eps);
  const double keep = 1 - (s.decoupled ? r.lr : rate) * s.weight_decay;
  for (std::size_t d = 0; d < r.g.size(); ++d) r.w[d] = keep * r.w[d] - rate * r.g[d];
  const double norm = std::sqrt(squares(r.w, r.g.size()));
  for (std::size_t d = 0; d < r.g.size() && s.max_norm > 0 && norm > s.max_norm; ++d) r.w[d] *= s.max_norm / norm;
}

double norm_of(const double* values, std::size_t count) { return std::sqrt(squares(values, count)); }

void adagrad(const Settings& s, const ReferenceRow& r) {
  for (std::size_t d = 0; d < r.g.size(); ++d) {
    r.state[0][d] += r.g[d] * r.g[d];
    r.w[d] -= r.lr * r.g[d] / (std::sqrt(r.state[0][d]) + s.eps);
  }
}

std::vector<double> adam_direction(const Settings& s, const ReferenceRow& r, bool rowwise, double count) {
  const double beta1 = s.beta1;
  const double beta2 = s.beta2;
  if (rowwise) *r.state[1] = beta2 * *r.state[1] + (1 - beta2) * mean_square(r.g);
  std::vector<double> u(r.g.size());
  for (std::size_t d = 0; d < u.size(); ++d) {
    double& m = r.state[0][d];
    double& v = r.state[1][rowwise ? 0 : d];
    m = beta1 * m + (1 - beta1) * r.g[d];
    if (!rowwise) v = beta2 * v + (1 - beta2) * r.g[d] * r.g[d];
    u[d] = m / (1 - std::pow(beta1, count)) / (std::sqrt(v / (1 - std::pow(beta2, count))) + s.eps) +
           s.weight_decay * r.w[d];
  }
  return u;
}

template <bool rowwise>
void adam(const Settings& s, const ReferenceRow& r) {
  if (!rowwise) *r.state[2] += 1;
  const std::vector<double> u = adam_direction(s, r, rowwise, s.rowwise_bias_correction ? *r.state[2] : r.step);
  for (std::size_t d = 0; d < u.size(); ++d) r.w[d] -= r.lr * u[d];
}

template <bool rowwise>
void lamb(const Settings& s, const ReferenceRow& r) {
  const std::vector<double> u = adam_direction(s, r, rowwise, r.step);
  const double of_w = norm_of(r.w, u.size());
  const double of_u = norm_of(u.data(), u.size());
  for (std::size_t d = 0; d < u.size(); ++d) r.w[d] -= r.lr * (of_w > 0 && of_u > 0 ? of_w / of_u : 1) * u[d];
}

void lars_sgd(const Settings& s, const ReferenceRow& r) {
  const double above = norm_of(r.w, r.g.size());
  const double below = norm_of(r.g.data(), r.g.size()) + s.weight_decay * above;
  const double rate = r.lr * s.eta * (above > 0 && below > 0 ? above / below : 1);
  for (std::size_t d = 0; d < r.g.size(); ++d) {
    r.state[0][d] = s.momentum * r.state[0][d] + rate * (r.g[d] + s.weight_decay * r.w[d]);
    r.w[d] -= r.state[0][d];
  }
}

void rowwise_rmsprop_ar(const Settings& s, const ReferenceRow& r) {
  *r.state[0] = s.ema_beta * *r.state[0] + (1.0 - s.ema_beta) * mean_square(r.g);
  const double gap = *r.state[1] == 0 ? 1 : r.step - *r.state[1];
  const double keep = std::max<double>(s.min_shrinkage, 1 - std::clamp(r.lr * s.ar_alpha * gap, 0.0, 1.0));
  for (std::size_t d = 0; d < r.g.size(); ++d)
    r.w[d] = keep * r.w[d] - r.lr / (std::sqrt(*r.state[0]) + s.eps) * r.g[d];
  *r.state[1] = r.step;
}

void ftrl(const Settings& s, const ReferenceRow& r) {
  for (std::size_t d = 0; d < r.g.size(); ++d) {
    double& z = r.state[0][d];
    double& n = r.state[1][d];
    // The linear term for which the last line would give the weight as it is.
    z = r.w[d] == 0 ? std::clamp<double>(z, -s.l1, s.l1)
                    : -r.w[d] * ((s.beta + std::sqrt(n)) / r.lr + s.l2) - (r.w[d] > 0 ? s.l1 : -s.l1);
    z += r.g[d] - r.w[d] * (std::sqrt(n + r.g[d] * r.g[d]) - std::sqrt(n)) / r.lr;
    n += r.g[d] * r.g[d];
    r.w[d] = std::abs(z) <= s.l1 ? 0 : ((z > 0 ? s.l1 : -s.l1) - z) / ((s.beta + std::sqrt(n)) / r.lr + s.l2);
  }
}

void cowclip(const Settings& s, const ReferenceRow& r) {
  *r.state[1] += 1;
  *r.state[0] += mean_square(r.g);
  const double limit = *r.state[1] * std::max<double>(s.norm_share * norm_of(r.w, r.g.size()), s.lower_bound);
  const double length = norm_of(r.g.data(), r.g.size());
  for (std::size_t d = 0; d < r.g.size(); ++d)
    r.w[d] -= r.lr / (std::sqrt(*r.state[0]) + s.eps) * (length > limit ? limit / length : 1) * r.g[d];
}

/// What the two counter modes share. `length` is that of the gradient with its decay.
struct Counted {
  double gap;
  double n;
  double length;
  double divisor;
};

Counted count_update(const Settings& s, const ReferenceRow& r) {
  const double gap = *r.state[1] == 0 ? 1 : r.step - *r.state[1];
  *r.state[1] = r.step;
  double& n = *r.state[2];
  if (s.counter_halflife > 0) n *= std::pow(0.5, gap / s.counter_halflife);
  n = s.counter_halflife == 0 ? 1 : n + 1;
  std::vector<double> decayed = r.g;
  for (std::size_t d = 0; d < r.g.size() && !s.decoupled && !s.adagradw; ++d) decayed[d] += s.weight_decay * r.w[d];
  *r.state[0] += mean_square(decayed);
  return {gap, n, norm_of(decayed.data(), decayed.size()), std::sqrt(*r.state[0]) + s.eps};
}

void counter_adagrad(const Settings& s, const ReferenceRow& r) {
  const auto [gap, n, length, divisor] = count_update(s, r);
  const double mu = r.lr / divisor;
  const double ub = s.adjustment_ub;
  double a = mu;
  double c = 1;
  if (s.first_step <= 0 || r.step > s.first_step) {
    if (n > (s.threshold_is_ratio ? std::floor(s.tail_id_threshold * r.max_counter) : s.tail_id_threshold)) {
      if (s.rate_mode == 0) a = mu * std::clamp(std::pow(r.max_counter / (n + 1), ub), 1.0, 10.0);
      if (s.rate_mode == 1) a = mu * std::clamp(std::pow((n + 1) / r.max_counter, ub), 0.1, 1.0);
      if (s.rate_mode == 2) a = r.lr / (std::sqrt(ub * n) + s.eps);
    }
    if (s.adagradw) {
      if (s.counter_halflife == -1) a = mu * std::sqrt(n);
      if (s.counter_halflife == -2) a = std::min(r.lr * n, ub) / divisor;
      const double z = std::pow(1 - r.lr * s.weight_decay, std::min(gap, r.step - s.first_step) - 1);
      a *= z;
      c = z * (1 - r.lr * s.weight_decay);
    } else {
      c = 1 - s.counter_halflife / n * s.weight_decay * (s.decoupled ? r.lr : mu);
    }
  }
  for (std::size_t d = 0; d < r.g.size(); ++d) r.w[d] = c * r.w[d] - a * r.g[d];
}

void cowclip_adagrad(const Settings& s, const ReferenceRow& r) {
  const auto [gap, n, length, divisor] = count_update(s, r);
  const double limit = n * std::max<double>(s.norm_share * norm_of(r.w, r.g.size()), s.lower_bound);
  const double a = r.lr / divisor * (length > limit ? limit / length : 1);
  const double c = 1 - s.weight_decay * (s.decoupled ? r.lr : a);
  for (std::size_t d = 0; d < r.g.size(); ++d) r.w[d] = c * r.w[d] - a * r.g[d];
}

void global_decay_adagrad(const Settings& s, const ReferenceRow& r) {
  const double c = (1 - r.lr * s.weight_decay) * reference_share_left(s, *r.state[1], r.step, r.before);
  if (s.weight_decay > 0 && r.step >= s.first_step) *r.state[1] = std::max(r.step - r.after.lag, 1e-38);
  *r.state[0] += mean_square(r.g);
  for (std::size_t d = 0; d < r.g.size(); ++d) r.w[d] = c * r.w[d] - r.lr / (std::sqrt(*r.state[0]) + s.eps) * r.g[d];
}

struct Rule {
  std::string slots;  // 'r' for each row, 'w' for each weight
  void (*step)(const Settings&, const ReferenceRow&);
};

const Rule& rule_of(const Spec& spec) {
  static const std::map<std::string, Rule> rules{
      {"sgd", {"", sgd}},
      {"rowwise_adagrad", {"r", rowwise_adagrad}},
      {"adagrad", {"w", adagrad}},
      {"adam", {"wwr", adam<false>}},
      {"partial_rowwise_adam", {"wr", adam<true>}},
      {"lamb", {"ww", lamb<false>}},
      {"partial_rowwise_lamb", {"wr", lamb<true>}},
      {"lars_sgd", {"w", lars_sgd}},
      {"rowwise_rmsprop_ar", {"rr", rowwise_rmsprop_ar}},
      {"ftrl", {"ww", ftrl}},
      {"cowclip", {"rr", cowclip}},
      {"counter_adagrad", {"rrr", counter_adagrad}},
      {"cowclip_adagrad", {"rrr", cowclip_adagrad}},
      {"global_decay_adagrad", {"rr", global_decay_adagrad}},
  };
  return rules.at(spec.optimizer);
}

}  // namespace

std::vector<ReferenceSlot> reference_slots(const Spec& spec) {
  std::vector<ReferenceSlot> slots;
  for (const char kind : rule_of(spec).slots) slots.push_back({kind == 'w', spec.settings.initial_accumulator});
  return slots;
}

void reference_step(const Spec& spec, const ReferenceRow& row) { rule_of(spec).step(spec.settings, row); }

void DecayTime::pass_step(const Settings& settings, double lr) {
  const double kept = std::log(1 - lr * settings.weight_decay);
  if (unit == 0) unit = kept;
  lag += kept == 0 ? 1 : 1 - kept / unit;
}

double reference_share_left(const Settings& settings, double mark, double step, const DecayTime& time) {
  if (mark == 0 || step < settings.first_step) return 1;
  return std::max<double>(settings.lower_bound, std::exp(time.unit * std::max(step - 1 - time.lag - mark, 0.0)));
}

}  // namespace test
