#include "rules.hpp"

#include <algorithm>
#include <cmath>

#include "../support/trial.hpp"

namespace test::combinations {
namespace {

Spec poolings_of(const Design& design) {
  Spec spec = pooled_by("mixed");
  spec.settings.lr = design.table(0).training.settings.lr;
  for (const Feature& feature : design.features) spec.poolings.push_back(feature.pooling);
  return spec;
}

KeySet keys_of(int table, const Names& names) {
  KeySet keys;
  for (const Name& name : names) {
    if (name.first == table) keys.insert(name.second);
  }
  return keys;
}

void add_to(Doubles& sum, const Doubles& values) {
  sum.resize(values.size());
  for (std::size_t column = 0; column < sum.size(); ++column) sum[column] += values[column];
}

/// Each entry's values, in the order of the entries.
std::vector<std::pair<Name, Doubles>> entries_of(const Design& design, const RowValues& rows) {
  std::vector<std::pair<Name, Doubles>> entries;
  auto next = rows.values.begin();
  for (const Name& name : rows.names) {
    const int dim = design.table(name.first).shape.dim;
    entries.emplace_back(name, Doubles(next, next + dim));
    next += dim;
  }
  return entries;
}

bool are_equal(const Floats& actual, const Doubles& expected) {
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end());
}

}  // namespace

void Gradient::add(const Gradient& other) {
  for (const auto& [name, values] : other.rows) add_to(rows[name], values);
  fit_for_new_rows.insert(other.fit_for_new_rows.begin(), other.fit_for_new_rows.end());
  if (!other.uncounted) return;
  if (!uncounted) uncounted.emplace();
  uncounted->insert(other.uncounted->begin(), other.uncounted->end());
}

Rules::Rules(Design design, Contents first_rows)
    : design_(std::move(design)),
      first_rows_(std::move(first_rows)),
      lookups_(design_.layout_by_place(), poolings_of(design_)) {
  for (int place = 0; place < design_.table_count(); ++place) {
    const TableDesign& table = design_.table(place);
    record_of(place).rate_factor = table.training.settings.lr / lookups_.lr;
    if (table.shape.keys) {
      keys_.emplace(place, table.shape);
    } else {
      for (const std::int64_t id : table.ids) rows_[{place, id}] = first_row({place, id});
    }
  }
}

Names Rules::held() const {
  Names names;
  for (const auto& [name, row] : rows_) names.insert(name);
  return names;
}

void Rules::fill_plan(const Source& source, Filled filled) {
  plans_.at(source.plan.value()) = {source, filled, held_among(named_in(source.input))};
}

void Rules::prefetch(const Source& source, const Contents& after) {
  drop_plan(source.plan.value());
  admit(named_in(source.input), after, true);
  fill_plan(source, Filled::by_prefetch);
}

void Rules::mark_stepped(const Source& source) {
  if (source.plan) plans_.at(*source.plan).value().was_stepped = true;
}

Doubles Rules::forward(const Source& source) {
  if (source.plan) plans_.at(*source.plan).value().was_read = true;
  return lookups_.forward(by_place(source, false));
}

Doubles Rules::weight_gradient(const Source& source, const Floats& incoming) {
  return lookups_.weight_gradient(by_place(source, false), incoming);
}

Gradient Rules::gradient_of(const Source& source, const Floats& incoming) {
  Gradient gradient;
  if (!source.plan || plan(*source.plan).value().filled != Filled::by_prefetch)
    gradient.uncounted = named_in(source.input);
  const Input input = by_place(source, gradient.uncounted.has_value());
  for (const auto& [row, values] : lookups_.row_gradients(input, incoming)) {
    const Name name{row.first, design_.table(row.first).ids[static_cast<std::size_t>(row.second)]};
    gradient.rows[name] = values;
    if (!holds(name)) gradient.fit_for_new_rows.insert(name);
  }
  return gradient;
}

Gradient Rules::own_gradient(const RowValues& entries) const {
  const Names named(entries.names.begin(), entries.names.end());
  Gradient gradient{{}, named, named};
  for (const auto& [name, values] : entries_of(design_, entries)) add_to(gradient.rows[name], values);
  return gradient;
}

double Rules::clip(Gradient& gradient, double other_squares) const {
  double squares = other_squares;
  for (const auto& [name, values] : gradient.rows) {
    if (is_frozen(name.first) || !(holds(name) || keys_.at(name.first).is_due(name.second))) continue;
    for (const double value : values) squares += value * value;
  }
  if (!std::isfinite(squares)) return std::nan("");
  const double factor = squares > 1 ? 1 / std::sqrt(squares) : 1;
  for (auto& [name, values] : gradient.rows) {
    for (double& value : values) value *= factor;
  }
  return factor;
}

void Rules::apply(const Gradient& gradient, const Contents& after) {
  const Names admitted = gradient.uncounted ? admit(*gradient.uncounted, after, true) : Names{};
  ++lookups_.step;
  find_max_counter();
  std::vector<DecayTime> before;
  for (int table = 0; table < design_.table_count(); ++table) {
    ReferenceTable& record = record_of(table);
    before.push_back(record.time);
    record.time.pass_step(design_.table(table).training.settings, record.frozen ? 0 : lookups_.lr * record.rate_factor);
  }
  for (const auto& [name, values] : gradient.rows) {
    if (!holds(name) || is_frozen(name.first)) continue;
    if (admitted.count(name) != 0 && gradient.fit_for_new_rows.count(name) == 0) continue;
    Row& row = rows_.at(name);
    row.was_trained = true;
    reference_step(training_of(name), {row.weights.data(), values, slots_of(name), static_cast<double>(lookups_.step),
                                       lookups_.lr * record_of(name.first).rate_factor, lookups_.max_counter,
                                       before.at(static_cast<std::size_t>(name.first)), record_of(name.first).time});
  }
}

double Rules::gather_tolerance() const {
  for (int table = 0; table < design_.table_count(); ++table) {
    if (decays(table)) return 2e-5;
  }
  return 0;
}

Doubles Rules::gather_rows(const std::vector<Name>& names) const {
  Doubles values;
  for (const Name& name : names) {
    const Doubles row = holds(name) ? shown_row(name) : Doubles(design_.width_of({name}));
    values.insert(values.end(), row.begin(), row.end());
  }
  return values;
}

bool Rules::has_room_for(const std::vector<Name>& written) const {
  Names needed = held_among(pinned());
  needed.insert(written.begin(), written.end());
  return std::all_of(keys_.begin(), keys_.end(), [&](const auto& table) {
    return static_cast<std::int64_t>(keys_of(table.first, needed).size()) <= design_.table(table.first).shape.rows;
  });
}

void Rules::update_rows(const RowValues& written, bool reset_state, const Contents& after) {
  admit({written.names.begin(), written.names.end()}, after, false);
  for (const auto& [name, values] : entries_of(design_, written)) {
    if (!holds(name)) continue;
    if (reset_state) rows_.at(name) = first_row(name);
    rows_.at(name).weights = values;
    if (!decays(name.first) || *slots_of(name)[1] == 0) continue;
    *slots_of(name)[1] = static_cast<double>(lookups_.step) - record_of(name.first).time.lag;
    rows_.at(name).was_trained = true;
  }
  for (std::optional<Plan>& each : plans_) {
    if (each && each->filled == Filled::by_prefetch && !each->was_read)
      each->shown = held_among(named_in(each->source.input));
  }
}

void Rules::erase(const std::vector<Name>& keys) {
  for (const Name& name : keys) {
    keys_.at(name.first).erase(name.second);
    if (holds(name)) remove(name);
    for (std::optional<Plan>& each : plans_) {
      if (each && each->filled == Filled::by_prefetch) each->shown.erase(name);
    }
  }
}

void Rules::grow(int table, std::int64_t rows) {
  design_.table(table).shape.rows = rows;
  keys_.at(table).grow(rows);
}

void Rules::change(const Control& control) {
  if (control.lr) lookups_.lr = *control.lr;
  if (control.gradient_scale) lookups_.gradient_scale = *control.gradient_scale;
  if (control.max_gradient) lookups_.max_gradient = *control.max_gradient;
  if (control.frozen) record_of(control.table).frozen = *control.frozen;
}

void Rules::check(const Contents& contents) {
  REQUIRE(Ints{contents.record.step, contents.record.skipped_steps} == Ints{lookups_.step, skipped_steps_});
  if (contents.record.max_counter != lookups_.max_counter)
    FAIL("the largest counter is " << contents.record.max_counter << ", not " << lookups_.max_counter);
  for (const auto& [table, keys] : keys_) {
    INFO("table " << table);
    keys.check(contents.tables.at(static_cast<std::size_t>(table)).counts);
  }
  std::size_t stored_rows = 0;
  for (const TableContents& table : contents.tables) stored_rows += table.rows.size();
  REQUIRE(stored_rows == rows_.size());

  const double rounding = design_.owner == Owner::uint64_fp16 ? 0x1p-10 : 0;
  for (auto& [name, row] : rows_) {
    const auto& table = contents.tables[static_cast<std::size_t>(name.first)].rows;
    const auto found = table.find(name.second);
    if (found == table.end()) FAIL("table " << name.first << " has lost key " << name.second);
    const StoredRow& stored = found->second;
    const bool was_trained = std::exchange(row.was_trained, false);
    if (are_equal(stored.weights, row.weights) && are_equal(stored.state, row.state)) continue;
    INFO("table " << name.first << ", id " << name.second << (was_trained ? ", trained" : ", not trained"));
    require_close(stored.weights, row.weights, was_trained ? rounding + 2e-5 : 0);
    INFO("its state");
    require_close(stored.state, row.state, was_trained ? 2e-5 : 0);
    row = {{stored.weights.begin(), stored.weights.end()}, {stored.state.begin(), stored.state.end()}};
  }
}

Names Rules::named_in(const Input& input) const {
  Names names;
  for (const Occurrence& occurrence : occurrences_in(design_, input)) names.insert(occurrence.name);
  return names;
}

Names Rules::held_among(const Names& names) const {
  Names found;
  for (const Name& name : names) {
    if (holds(name)) found.insert(name);
  }
  return found;
}

Names Rules::shown_by(const Source& source) const {
  const bool remembers = source.plan && plan(*source.plan).value().filled != Filled::by_plan;
  return remembers ? plan(*source.plan).value().shown : held_among(named_in(source.input));
}

/// Readies `lookups_`, and gives it the batch with `no_row` for every id that the source does not show. A key that has
/// no row yet may count as shown if its row will be all zeros, since only Max can tell those from no row.
Input Rules::by_place(const Source& source, bool with_zero_rows) {
  load_lookups();
  const Names shown = shown_by(source);
  Input input = source.input;
  for (const auto& [position, feature, name] : occurrences_in(design_, source.input)) {
    const TableDesign& table = design_.table(name.first);
    const bool is_zero_row = with_zero_rows && table.starts_at_zero && feature.pooling.name != "max";
    const bool is_shown = shown.count(name) != 0 ? holds(name) : is_zero_row && !holds(name);
    input.indices[position] =
        is_shown ? std::find(table.ids.begin(), table.ids.end(), name.second) - table.ids.begin() : tbe::no_row;
  }
  return input;
}

void Rules::load_lookups() {
  for (int place = 0; place < design_.table_count(); ++place) {
    const TableDesign& table = design_.table(place);
    double* to = record_of(place).weights.data();
    for (const std::int64_t id : table.ids) {
      const Doubles row = gather_rows({{place, id}});
      std::copy(row.begin(), row.end(), to);
      to += table.shape.dim;
    }
  }
}

Doubles Rules::shown_row(const Name& name) const {
  const Row& row = rows_.at(name);
  Doubles shown = row.weights;
  if (!decays(name.first)) return shown;
  const double share =
      reference_share_left(training_of(name).settings, row.state[1], static_cast<double>(lookups_.step + 1),
                           lookups_.tables.at(static_cast<std::size_t>(name.first)).time);
  for (double& weight : shown) weight *= share;
  return shown;
}

Names Rules::pinned() const {
  Names names;
  for (const std::optional<Plan>& each : plans_) {
    if (each && each->filled == Filled::by_prefetch) names.insert(each->shown.begin(), each->shown.end());
  }
  return names;
}

/// Puts the keyed tables through a step or a write, and returns the keys that got rows.
Names Rules::admit(const Names& named, const Contents& after, bool is_step) {
  Names admitted;
  for (auto& [table, keys] : keys_) {
    if (is_step && is_frozen(table)) {
      keys.frozen_step();
      continue;
    }
    INFO("table " << table);
    const TableContents& contents = after.tables.at(static_cast<std::size_t>(table));
    const Arrival arrival{keys_of(table, named), keys_of(table, pinned()), contents};
    is_step ? keys.step(arrival) : keys.write(arrival);
    for (const std::int64_t key : design_.table(table).ids) {
      const Name name{table, key};
      const bool is_held = contents.rows.count(key) != 0;
      if (holds(name) && !is_held) remove(name);
      if (holds(name) || !is_held) continue;
      rows_[name] = first_row(name);
      admitted.insert(name);
    }
  }
  return admitted;
}

Rules::Row Rules::first_row(const Name& name) const {
  const Floats& weights = first_rows_.tables.at(static_cast<std::size_t>(name.first)).rows.at(name.second).weights;
  Row row{{weights.begin(), weights.end()}, {}};
  for (const ReferenceSlot& slot : reference_slots(training_of(name)))
    row.state.insert(row.state.end(), slot.per_weight ? weights.size() : 1, slot.initial);
  return row;
}

void Rules::remove(const Name& name) {
  largest_counter_gone_ = std::max(largest_counter_gone_, counter_of(name));
  rows_.erase(name);
}

std::array<double*, 4> Rules::slots_of(const Name& name) {
  Row& row = rows_.at(name);
  std::array<double*, 4> slots{};
  double* next = row.state.data();
  std::size_t filled = 0;
  for (const ReferenceSlot& slot : reference_slots(training_of(name))) {
    slots.at(filled++) = next;
    next += slot.per_weight ? row.weights.size() : 1;
  }
  return slots;
}

double Rules::counter_of(const Name& name) {
  return training_of(name).optimizer == "counter_adagrad" ? *slots_of(name)[2] : 0;
}

/// It covers the keys that have gone, so that it does not matter whether a prefetch evicts them before it or after.
void Rules::find_max_counter() {
  if (lookups_.step % design_.table(0).training.settings.max_counter_update_freq != 0) return;
  double largest = largest_counter_gone_;
  for (const auto& [name, row] : rows_) largest = std::max(largest, counter_of(name));
  lookups_.max_counter = static_cast<float>(largest + 1);
}

}  // namespace test::combinations
