#include "criteo/generated_log.hpp"

#include <cmath>

#include "common/random.hpp"

namespace example {
namespace {

constexpr double missing_share = 0.1;
constexpr double base_logit = -1.5;
constexpr double single_effect = 0.2;
constexpr double pair_effect = 1.0;
/// The first categories interact: C1 with C2, C3 with C4, and C5 with C6.
constexpr std::size_t pairs = 3;

/// Below 2^bits. Each bit length is as likely as the next, so a few values are common and most are rare.
std::uint32_t skewed_value(Random& random, std::size_t bits) {
  const std::uint64_t length = 1 + random.next() % bits;
  return static_cast<std::uint32_t>(random.next() >> (64 - length));
}

Impression draw_values(Random& random) {
  Impression impression;
  for (std::size_t column = 0; column < click_columns; ++column) {
    if (random.uniform() < missing_share) continue;
    if (column < count_columns) {
      impression.rows[column] = row_of_count(skewed_value(random, 12));
    } else {
      impression.set_category(column - count_columns, skewed_value(random, 4 + (column - count_columns) / 2));
    }
  }
  return impression;
}

double click_probability(const Impression& impression) {
  // Each value has two hidden signs: one acts alone, and the other in a pair.
  const auto sign = [&](std::size_t column, int which) {
    const std::uint64_t key = static_cast<std::uint64_t>(impression.rows[column]) * click_columns + column;
    return ((Random(key).next() >> which) & 1) != 0 ? 1.0 : -1.0;
  };
  double logit = base_logit;
  for (std::size_t column = 0; column < click_columns; ++column) logit += single_effect * sign(column, 0);
  for (std::size_t column = count_columns; column < count_columns + 2 * pairs; column += 2) {
    logit += pair_effect * sign(column, 1) * sign(column + 1, 1);
  }
  return 1 / (1 + std::exp(-logit));
}

}  // namespace

std::vector<Impression> generate_click_log(std::size_t size, std::uint64_t seed) {
  Random random(seed);
  std::vector<Impression> log(size);
  for (Impression& impression : log) {
    impression = draw_values(random);
    impression.clicked = random.uniform() < click_probability(impression);
  }
  return log;
}

}  // namespace example
