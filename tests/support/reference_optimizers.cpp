#include "reference_optimizers.hpp"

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

struct Rule {
  std::string slots;  // 'r' for each row, 'w' for each weight
  void (*step)(const Settings&, const ReferenceRow&);
};

const Rule& rule_of(const Spec& spec) {
  static const std::map<std::string, Rule> rules{
      {"sgd", {"", sgd}},
      {"rowwise_adagrad", {"r", rowwise_adagrad}},
  };
  return rules.at(spec.optimizer);
}

}  // namespace

std::vector<ReferenceSlot> reference_slots(const Spec& spec) {
  std::vector<ReferenceSlot> slots;
  for (const char kind : rule_of(spec).slots) slots.push_back({kind == 'w', 0});
  return slots;
}

void reference_step(const Spec& spec, const ReferenceRow& row) { rule_of(spec).step(spec.settings, row); }

}  // namespace test
