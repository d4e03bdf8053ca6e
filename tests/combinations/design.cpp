#include "design.hpp"

#include <numeric>
#include <sstream>
#include <tbe/tbe.hpp>

namespace test::combinations {
namespace {

Spec draw_training(Owner owner, Random& random) {
  Spec spec = trained_by("rowwise_adagrad");
  if (owner == Owner::int64_fp32)
    spec.optimizer = one_of<std::string>(random, {"rowwise_adagrad", "adam", "counter_adagrad"});
  if (owner == Owner::uint64_fp16) spec.optimizer = one_of<std::string>(random, {"sgd", "global_decay_adagrad"});
  Settings& settings = spec.settings;
  settings.lr = owner == Owner::int32_summed || random.one_in(2) ? 0.125F : 0.0625F;
  // With a tiny `eps`, a gradient that cancels to a rounding error would take a whole step.
  settings.eps = 0.0625F;
  // Decay tells a step with a gradient of zeros from no step.
  settings.weight_decay = 0.0625F;
  settings.rate_mode = 1;
  settings.counter_halflife = 8;
  settings.max_counter_update_freq = 3;
  return spec;
}

/// Keys that are small, that differ only in their high bits, and that have the top bit set.
std::int64_t key_at(std::int64_t place, Owner owner) {
  const int bits = owner == Owner::int32_summed ? 32 : 64;
  if (place == 1) return bits == 32 ? INT32_MIN : INT64_MIN;
  if (place % 3 == 1) return place << (bits - 11);
  return place % 3 == 0 ? place : -2 - (place - 2) * 977;
}

void draw_keys(TableDesign& table, Owner owner, Random& random) {
  tbe::Keys& keys = table.shape.keys.emplace();
  table.starts_at_zero = random.one_in(3);
  keys.initial = table.starts_at_zero ? tbe::Uniform{0, 0} : tbe::Uniform{-1, 1};
  keys.admit_after = 1 + random.below(3);
  keys.eviction = random.one_in(2) ? tbe::Eviction::lru : tbe::Eviction::lfu;
  if (random.one_in(3)) keys.evict_after = 2 + random.below(5);
  // The norm of a table that starts at zero depends on its counts, so the rules must know those exactly.
  if (!table.starts_at_zero && random.one_in(2)) keys.pending = 2 + random.below(10);
  if (table.shape.id >= 0) {
    keys.ranks = 3;
    keys.rank = random.below(keys.ranks);
  }
  const auto count = static_cast<std::size_t>(2 * table.shape.rows + 4);
  for (std::int64_t place = 0; table.ids.size() < count; ++place) {
    const std::int64_t key = key_at(place, owner);
    if (tbe::rank_of_key(key, keys.ranks) == keys.rank) table.ids.push_back(key);
  }
}

void draw_plain_rows(TableDesign& table, Random& random) {
  if (table.shape.id >= 0) table.shape.first_row = random.below(100);
  if (random.one_in(3)) table.shape.padding_row = random.below(table.shape.rows);
  table.ids.resize(static_cast<std::size_t>(table.shape.rows));
  std::iota(table.ids.begin(), table.ids.end(), 0);
}

void draw_placement(tbe::Table& shape, Random& random) {
  using tbe::Placement;
  shape.placement = one_of(random, std::vector{Placement::device, Placement::cached, Placement::cached});
  if (random.one_in(8)) shape.placement = Placement::managed;
  if (shape.placement != Placement::cached) return;
  shape.cache_rows = 1 + random.below(shape.rows);
  shape.cache_eviction = random.one_in(2) ? tbe::Eviction::lru : tbe::Eviction::lfu;
}

Pooled draw_pooling(const Design& design, int table, Random& random) {
  if (design.owner == Owner::int32_summed) return {"sum"};
  // Max and Sequence refuse a table under global decay.
  if (design.table(table).training.optimizer == "global_decay_adagrad") return {random.one_in(2) ? "sum" : "mean"};
  return {one_of<std::string>(random, {"sum", "mean", "max", "sequence"}), Design::longest_bag + random.below(2)};
}

tbe::Layout layout_with(const Design& design, const std::vector<tbe::Table>& shapes) {
  std::vector<int> features;
  features.reserve(design.features.size());
  for (const Feature& feature : design.features) features.push_back(feature.table);
  return {shapes, features};
}

}  // namespace

tbe::Layout Design::layout() const {
  std::vector<tbe::Table> shapes;
  shapes.reserve(tables.size());
  for (const TableDesign& each : tables) shapes.push_back(each.shape);
  return layout_with(*this, shapes);
}

tbe::Layout Design::layout_by_place() const {
  std::vector<tbe::Table> shapes;
  for (const TableDesign& each : tables)
    shapes.emplace_back(each.shape.name, each.ids.size(), each.shape.dim).padding_row = each.shape.padding_row;
  return layout_with(*this, shapes);
}

std::size_t Design::width_of(const std::vector<Name>& rows) const {
  std::size_t floats = 0;
  for (const Name& name : rows) floats += static_cast<std::size_t>(table(name.first).shape.dim);
  return floats;
}

std::string Design::description() const {
  std::ostringstream text;
  text << "owner " << static_cast<int>(owner) << " on " << threads << " threads";
  for (int place = 0; place < table_count(); ++place) {
    const tbe::Table& shape = table(place).shape;
    text << "\ntable " << place << ": " << shape.rows << " x " << shape.dim << ", " << table(place).training.optimizer
         << ", cache " << shape.cache_rows;
    if (shape.keys) {
      text << ", admit_after " << shape.keys->admit_after << ", pending " << shape.keys->pending << ", evict_after "
           << shape.keys->evict_after << (shape.keys->eviction == tbe::Eviction::lru ? ", lru" : ", lfu")
           << (table(place).starts_at_zero ? ", starts at zero" : "");
    }
    for (const Feature& feature : features) text << (feature.table == place ? ", " + feature.pooling.name : "");
  }
  return text.str();
}

Design draw_design(std::uint64_t seed) {
  Random random(seed);
  Design design;
  design.owner = static_cast<Owner>(seed % 3);
  design.seed = seed;
  design.threads = random.below(3) == 1 ? 3 : 1;
  const bool has_keys = seed % 7 != 6;
  const bool is_shard = random.one_in(2);
  const int tables = 1 + random.below(4);
  for (int place = 0; place < tables; ++place) {
    TableDesign& table = design.tables.emplace_back();
    const int rows = 5 + random.below(14);
    table.shape = {"table " + std::to_string(place), rows, one_of<int>(random, {1, 3, 8, 20, 37})};
    if (is_shard) table.shape.id = 10 + place;
    table.training = draw_training(design.owner, random);
    draw_placement(table.shape, random);
    if (has_keys && (place == tables / 2 || random.one_in(2))) {
      draw_keys(table, design.owner, random);
    } else {
      draw_plain_rows(table, random);
    }
  }
  for (int feature = tables + random.below(3); feature-- > 0;) {
    const int table = feature < tables ? feature : random.below(tables);
    design.features.push_back({table, draw_pooling(design, table, random)});
  }
  return design;
}

Design simplified(Design design) {
  design.threads = 1;
  for (TableDesign& table : design.tables) {
    table.shape.placement = tbe::Placement::device;
    table.shape.cache_rows = 0;
  }
  return design;
}

Design half_of(Design design, int half) {
  for (int place = 0; place < design.table_count(); ++place) {
    tbe::Table& shape = design.table(place).shape;
    if (shape.id < 0) shape.id = place;
    if (shape.keys) {
      shape.keys->rank = 2 * shape.keys->rank + half;
      shape.keys->ranks *= 2;
      continue;
    }
    const std::int64_t skipped = half * (shape.rows / 2);
    shape.rows = half == 0 ? shape.rows / 2 : shape.rows - skipped;
    shape.first_row += skipped;
    shape.padding_row -= skipped;
    if (shape.padding_row < 0 || shape.padding_row >= shape.rows) shape.padding_row = tbe::no_row;
  }
  return design;
}

std::vector<std::size_t> features_of_bags(const Design& design, const Input& input) {
  std::vector<std::size_t> features;
  const auto ranks = static_cast<std::size_t>(input.ranks);
  for (std::size_t feature = 0; feature < design.features.size(); ++feature) {
    std::size_t bags = ranks == 0 ? (input.offsets.size() - 1) / design.features.size() : 0;
    for (std::size_t rank = 0; rank < ranks; ++rank)
      bags += static_cast<std::size_t>(input.sizes[feature * ranks + rank]);
    features.insert(features.end(), bags, feature);
  }
  return features;
}

std::vector<Occurrence> occurrences_in(const Design& design, const Input& input) {
  std::vector<Occurrence> found;
  const std::vector<std::size_t> features = features_of_bags(design, input);
  for (std::size_t bag = 0; bag < features.size(); ++bag) {
    const Feature& feature = design.features[features[bag]];
    for (std::int64_t offset = input.offsets[bag]; offset < input.offsets[bag + 1]; ++offset) {
      const auto position = static_cast<std::size_t>(offset);
      if (input.indices[position] == tbe::no_row) continue;
      found.push_back({position, feature, {feature.table, input.indices[position]}});
    }
  }
  return found;
}

Input draw_batch(const Design& design, Random& random) {
  BatchShape shape;
  shape.batch_size = random.one_in(8) ? 14 : 1 + random.below(4);
  shape.longest_bag = Design::longest_bag;
  shape.ranks = random.one_in(3) ? 1 + random.below(2) : 0;
  shape.absent_ids = random.one_in(2);
  Input input;
  while (input.offsets.size() < 2) input = random.batch(design.layout_by_place(), shape);

  if (random.one_in(6)) input.bounds = tbe::Bounds::skip;
  for (const Occurrence& occurrence : occurrences_in(design, input)) {
    const TableDesign& table = design.table(occurrence.feature.table);
    const bool is_bad = input.bounds && !table.shape.keys && random.one_in(4);
    input.indices[occurrence.position] =
        is_bad ? table.shape.rows : table.ids[static_cast<std::size_t>(occurrence.name.second)];
  }
  if (random.one_in(4)) input.indices.push_back(one_of(random, design.table(design.features.back().table).ids));
  if (random.one_in(3)) input.weights = random.values(input.indices.size());
  input.wide_offsets = random.one_in(2);
  return input;
}

std::vector<Name> draw_rows(const Design& design, Random& random) {
  std::vector<Name> rows;
  for (const std::size_t count = 1 + random.below(8U); rows.size() < count;) {
    const int table = random.below(design.table_count());
    const std::int64_t id = one_of(random, design.table(table).ids);
    if (id != design.table(table).shape.padding_row) rows.emplace_back(table, id);
  }
  return rows;
}

}  // namespace test::combinations
