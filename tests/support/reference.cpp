#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace test {
namespace {

std::size_t to_size(std::int64_t value) { return static_cast<std::size_t>(value); }

double pooling_scale(const std::string& pooling, double length) {
  if (pooling == "mean") return 1 / length;
  return pooling == "sqrtn" ? 1 / std::sqrt(length) : 1;
}

}  // namespace

Reference::Reference(const tbe::Layout& layout, const Spec& spec)
    : lr(spec.settings.lr), shapes_(layout.tables()), spec_(spec) {
  for (int feature = 0; feature < layout.feature_count(); ++feature)
    feature_tables_.push_back(to_size(layout.table_of(feature)));
  poolings = spec.poolings;
  poolings.resize(feature_tables_.size(), {spec.pooling == "mixed" ? "sum" : spec.pooling, 1});
  for (const tbe::Table& shape : shapes_) {
    ReferenceTable& table = tables.emplace_back();
    table.weights.resize(to_size(shape.rows * shape.dim));
    std::size_t slot = 0;
    for (const ReferenceSlot& kind : reference_slots(spec)) {
      table.state.at(slot++).resize(kind.per_weight ? table.weights.size() : to_size(shape.rows), kind.initial);
    }
  }
}

std::vector<Reference::Bag> Reference::bags_of(const Input& input) const {
  const std::size_t features = feature_tables_.size();
  std::vector<Bag> bags;
  if (input.ranks == 0) {
    std::size_t total_dim = 0;
    for (std::size_t feature = 0; feature < features; ++feature) total_dim += columns_of(feature);
    for (std::size_t feature = 0, column = 0; feature < features; column += columns_of(feature++)) {
      for (std::size_t sample = 0; sample < (input.offsets.size() - 1) / features; ++sample)
        bags.push_back({feature, sample * total_dim + column});
    }
    return bags;
  }
  const std::size_t ranks = to_size(input.ranks);
  Ints starts = input.block_offsets;
  for (std::size_t block = 0, next = 0; input.block_offsets.empty() && block < ranks * features; ++block) {
    starts.push_back(static_cast<std::int64_t>(next));
    next += to_size(input.sizes[block % features * ranks + block / features]) * columns_of(block % features);
  }
  for (std::size_t feature = 0; feature < features; ++feature) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      for (std::size_t sample = 0; sample < to_size(input.sizes[feature * ranks + rank]); ++sample) {
        bags.push_back({feature, to_size(starts[rank * features + feature]) + sample * columns_of(feature)});
      }
    }
  }
  return bags;
}

std::size_t Reference::columns_of(std::size_t feature) const {
  return dim_of(feature) * (poolings[feature].name == "sequence" ? to_size(poolings[feature].max_length) : 1);
}

void Reference::mark_maxima(std::vector<Term>& bag) const {
  for (std::size_t d = 0; !bag.empty() && d < dim_of(bag[0].feature); ++d) {
    const Term* first = bag.data();
    for (const Term& term : bag) first = row_of(term)[d] > row_of(*first)[d] ? &term : first;
    for (Term& term : bag) term.maxima.push_back(&term == first);
  }
}

std::vector<Reference::Term> Reference::terms_of(const Input& input) const {
  std::vector<Term> terms;
  const std::vector<Bag> bags = bags_of(input);
  for (std::size_t number = 0; number < bags.size(); ++number) {
    const Bag& bag = bags[number];
    const tbe::Table& table = shapes_[table_of(bag.feature)];
    const std::size_t begin = to_size(input.offsets[number]);
    const std::size_t end = to_size(input.offsets[number + 1]);
    double length = 0;
    for (std::size_t p = begin; p < end; ++p)
      length += table.padding_row >= 0 && input.indices[p] == table.padding_row ? 0 : 1;
    const std::string& pooling = poolings[bag.feature].name;
    std::vector<Term> own;
    for (std::size_t p = begin; p < end; ++p) {
      const std::int64_t row = input.indices[p];
      if (row < 0 || row >= table.rows || row == table.padding_row) continue;
      if (tables[table_of(bag.feature)].pruned_rows.count(row) != 0) continue;
      if (spec_.pooling == "sequence") {
        own.push_back({p, bag.feature, row, p * dim_of(bag.feature), 1, 1});
      } else if (pooling == "sequence") {
        own.push_back({p, bag.feature, row, bag.element + (p - begin) * dim_of(bag.feature), 1, 1});
      } else {
        own.push_back({p, bag.feature, row, bag.element, pooling_scale(pooling, length),
                       input.weights.empty() || pooling == "max" ? 1 : input.weights[p]});
      }
    }
    if (pooling == "max") mark_maxima(own);
    terms.insert(terms.end(), own.begin(), own.end());
  }
  return terms;
}

const double* Reference::row_of(const Term& term) const {
  return &tables[table_of(term.feature)].weights[to_size(term.row) * dim_of(term.feature)];
}

double Reference::share_left(std::size_t table, std::int64_t row) const {
  if (spec_.optimizer != "global_decay_adagrad") return 1;
  return reference_share_left(spec_.settings, tables[table].state[1][to_size(row)], static_cast<double>(step + 1),
                              tables[table].time);
}

double Reference::incoming(float gradient) const {
  return max_gradient == 0 ? gradient * gradient_scale
                           : std::clamp(gradient * gradient_scale, -max_gradient, max_gradient);
}

std::size_t Reference::output_size(const Input& input) const {
  if (spec_.pooling == "sequence") return input.indices.size() * dim_of(0);
  std::size_t size = 0;
  for (const Bag& bag : bags_of(input)) size = std::max(size, bag.element + columns_of(bag.feature));
  return size;
}

Doubles Reference::forward(const Input& input) const {
  Doubles output(output_size(input), input.block_offsets.empty() ? 0 : std::numeric_limits<double>::quiet_NaN());
  for (const Bag& bag : bags_of(input)) {
    if (!input.block_offsets.empty()) std::fill_n(&output[bag.element], columns_of(bag.feature), 0);
  }
  for (const Term& term : terms_of(input)) {
    for (std::size_t d = 0; d < dim_of(term.feature); ++d)
      output[term.element + d] +=
          term.has(d) ? term.scale * term.weight * share_left(table_of(term.feature), term.row) * row_of(term)[d] : 0;
  }
  return output;
}

Doubles Reference::weight_gradient(const Input& input, const Floats& gradient) const {
  Doubles output(input.indices.size());
  for (const Term& term : terms_of(input)) {
    if (!input.weights_require_grad.empty() && input.weights_require_grad[term.feature] == 0) continue;
    if (poolings[term.feature].name == "max" || poolings[term.feature].name == "sequence") continue;
    for (std::size_t d = 0; d < dim_of(term.feature); ++d)
      output[term.position] += term.scale * incoming(gradient[term.element + d]) * row_of(term)[d];
    output[term.position] *= share_left(table_of(term.feature), term.row);
  }
  return output;
}

RowGradients Reference::row_gradients(const Input& input, const Floats& gradient) const {
  RowGradients sums;
  for (const Term& term : terms_of(input)) {
    Doubles& sum = sums[{static_cast<int>(table_of(term.feature)), term.row}];
    sum.resize(dim_of(term.feature));
    for (std::size_t d = 0; d < sum.size(); ++d)
      sum[d] += term.has(d) ? term.scale * term.weight * incoming(gradient[term.element + d]) : 0;
  }
  return sums;
}

void Reference::apply(const RowGradients& gradients) {
  ++step;
  const Settings& s = spec_.settings;
  const bool reads_max_counter = s.rate_mode == 0 || s.rate_mode == 1 || (s.rate_mode == 2 && s.threshold_is_ratio);
  if (spec_.optimizer == "counter_adagrad" && reads_max_counter && step % s.max_counter_update_freq == 0) {
    max_counter = 1;
    for (const ReferenceTable& table : tables) {
      for (const double counter : table.state[2]) max_counter = std::max(max_counter, counter + 1);
    }
  }
  std::vector<DecayTime> before;
  for (ReferenceTable& table : tables) {
    before.push_back(table.time);
    table.time.pass_step(s, table.frozen ? 0 : lr * table.rate_factor);
  }
  for (const auto& [key, gradient] : gradients) {
    ReferenceTable& table = tables[to_size(key.first)];
    if (table.frozen) continue;
    const std::size_t row = to_size(key.second);
    table.stepped_rows.insert(row);
    ReferenceRow values{&table.weights[row * gradient.size()],
                        gradient,
                        {},
                        static_cast<double>(step),
                        lr * table.rate_factor,
                        max_counter,
                        before[to_size(key.first)],
                        table.time};
    std::size_t slot = 0;
    for (const ReferenceSlot& kind : reference_slots(spec_)) {
      values.state.at(slot) = &table.state.at(slot)[kind.per_weight ? row * gradient.size() : row];
      ++slot;
    }
    reference_step(spec_, values);
  }
}

}  // namespace test
