// Trains a sharded model beside the whole one, with what the click model lacks: ragged bags, a shared table, a padding
// row, stochastic rounding, and fewer tables and rows than ranks. Given a rank's number, it gives that rank a bad id.
#include "sharded/exchange.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>
#include <tbe/tbe.hpp>

#include "../support/random.hpp"

namespace test {
namespace {

using example::Sharding;
using Tables = tbe::EmbeddingBags<std::int64_t, tbe::Half>;

void require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

Tables make_tables(const tbe::Layout& layout) {
  Tables tables(layout, {}, tbe::TrainingOptions{tbe::Bounds::fail, 5, {}});
  tables.initialize(tbe::Uniform{-1, 1});
  return tables;
}

Floats rows_of(const Tables& tables, int table, std::int64_t first, const tbe::Table& part) {
  Floats rows(static_cast<std::size_t>(part.rows * part.dim));
  tables.read_rows(table, first, rows);
  return rows;
}

/// The bags of `count` samples from `first` on, out of `samples`.
example::Bags slice(const Input& input, std::size_t samples, std::size_t first, std::size_t count) {
  example::Bags bags{{}, {0}};
  for (std::size_t bag = 0; bag + 1 < input.offsets.size(); ++bag) {
    if (bag % samples < first || bag % samples >= first + count) continue;
    bags.indices.insert(bags.indices.end(), input.indices.begin() + input.offsets[bag],
                        input.indices.begin() + input.offsets[bag + 1]);
    bags.offsets.push_back(static_cast<std::int32_t>(bags.indices.size()));
  }
  return bags;
}

void check(Sharding sharding, const example::World& world, bool with_bad_id) {
  std::vector<tbe::Table> tables{{"shared", 23, 5}, {"tiny", 2, 16}};
  tables[0].padding_row = 13;
  const tbe::Layout model(tables, {0, 1, 0});
  const example::ShardPlan plan(model, {sharding, world.size(), {3, 3, 3}});
  const tbe::Layout& own_layout = plan.shard(world.rank()).layout;
  example::Exchange exchange(plan, world);
  Tables whole = make_tables(model);
  Tables shard = make_tables(own_layout);
  const auto width = static_cast<std::size_t>(model.total_dim());

  Random random;
  for (int step = 0; step < 12; ++step) {
    std::vector<std::size_t> sizes(static_cast<std::size_t>(world.size()));
    for (std::size_t& size : sizes) size = step == 3 ? 0 : random.below(4U);
    const std::size_t samples = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
    const std::size_t first = std::accumulate(sizes.begin(), sizes.begin() + world.rank(), std::size_t{0});
    const std::size_t count = tbe::Span(sizes)[world.rank()];
    const Input input = random.batch(model, {static_cast<int>(samples), 6, false, 0, true});
    const Floats gradient = random.rough_values(samples * width);
    const example::Bags all = slice(input, samples, 0, samples);
    Floats expected(gradient.size());
    whole.forward({all.indices, all.offsets}, expected);
    whole.backward({all.indices, all.offsets}, gradient);

    example::Bags own = slice(input, samples, first, count);
    if (with_bad_id && step == 5) own = {{23}, {0, 1, 1, 1}};
    const tbe::Batch<std::int64_t> batch = exchange.send_ids(own);
    Floats values(shard.output_shape(batch).size());
    shard.forward(batch, values);
    Floats pooled;
    exchange.send_pooled(values, pooled);
    require(pooled.size() == count * width, "the pooled rows have another size");
    // Split by rows, a bag is summed in another order.
    for (std::size_t i = 0; i < pooled.size(); ++i)
      require(std::abs(pooled[i] - expected[first * width + i]) <= 2e-6F, "the pooled rows differ");
    exchange.send_gradient(Floats(gradient.data() + first * width, gradient.data() + (first + count) * width), values);
    shard.backward(batch, values);

    for (int table = 0; table < own_layout.table_count(); ++table) {
      const tbe::Table& part = own_layout.table(table);
      require(rows_of(shard, table, 0, part) == rows_of(whole, static_cast<int>(part.id), part.first_row, part),
              "the rows of " + part.name + " differ after step " + std::to_string(step));
    }
  }
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  return example::World::run("tbe_exchange_test", [&](const example::World& world) {
    const bool with_bad_id = argc > 1 && argv[1] == std::to_string(world.rank());
    for (const auto sharding : {test::Sharding::row, test::Sharding::table}) test::check(sharding, world, with_bad_id);
  });
}
