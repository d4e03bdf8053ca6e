// The example's shard plan, which needs no MPI.
#include "sharded/shard_plan.hpp"

#include <stdexcept>

#include "../support/trial.hpp"

namespace test {
namespace {

using example::Sharding;
using example::ShardPlan;

/// Rows of 1 KiB with their state.
tbe::Layout tables_of(const Ints& rows) {
  std::vector<tbe::Table> tables;
  for (const std::int64_t size : rows) tables.emplace_back("t" + std::to_string(tables.size()), size, 255);
  return tbe::Layout(tables);
}

TEST_CASE("whole tables are placed so that memory and work are both balanced", "[shard plan]") {
  const ShardPlan plan(tables_of({900, 10, 900, 10}), {Sharding::table, 2, {1, 50, 1, 50}});
  for (const int rank : {0, 1}) {
    REQUIRE(plan.shard(rank).load.bytes == 910 * 1024);
    REQUIRE(plan.shard(rank).load.work == 51 * 255);
  }
}

TEST_CASE("every row and feature has its place in a plan, with the table's random numbers", "[shard plan]") {
  Random random;
  for (int round = 0; round < 40; ++round) {
    std::vector<tbe::Table> tables;
    std::vector<int> features{0};
    for (int table = random.below(6); table >= 0; --table) {
      tables.emplace_back(std::to_string(tables.size()), 1 + random.below(30), 1 + random.below(9));
      features.push_back(table);
    }
    const tbe::Layout model(tables, features);
    const Sharding sharding = round % 2 == 0 ? Sharding::table : Sharding::row;
    const ShardPlan plan(model, {sharding, 1 + random.below(8), std::vector<double>(features.size(), 2)});
    Ints rows_so_far(tables.size());
    std::vector<int> servers(features.size());
    for (int rank = 0; rank < plan.ranks(); ++rank) {
      const example::Shard& shard = plan.shard(rank);
      for (const tbe::Table& part : shard.layout.tables()) {
        REQUIRE(part.name == std::to_string(part.id));
        REQUIRE(part.first_row == tbe::Span(rows_so_far)[part.id]);
        tbe::Span{rows_so_far}[part.id] += part.rows;
      }
      for (int own = 0; own < shard.layout.feature_count(); ++own) {
        const int feature = tbe::Span(shard.features)[own];
        REQUIRE(shard.layout.table(shard.layout.table_of(own)).id == model.table_of(feature));
        ++tbe::Span{servers}[feature];
      }
    }
    for (std::size_t table = 0; table < tables.size(); ++table) REQUIRE(rows_so_far[table] == tables[table].rows);
    REQUIRE(servers == std::vector<int>(features.size(), sharding == Sharding::row ? plan.ranks() : 1));
  }
}

TEST_CASE("a plan gives the counts and bytes of each exchange", "[shard plan]") {
  const tbe::Layout model = layout_of({8, 2}, 100);
  const std::vector<std::int32_t> samples{3, 0, 5};
  const ShardPlan whole(model, {Sharding::table, 3, {4, 3}});
  REQUIRE(whole.length_counts(0, samples).sent == Ints{3, 3, 0});
  REQUIRE(whole.length_counts(1, samples).received == Ints{3, 0, 5});
  REQUIRE(whole.pooled_counts(0, samples).sent == Ints{24, 0, 40});
  REQUIRE(whole.pooled_counts(2, samples).received == Ints{40, 10, 0});
  REQUIRE(ShardPlan(model, {Sharding::table, 2, {4, 3}}).traffic().ids == (7 + 2) * 4 / 2.0);
  REQUIRE(ShardPlan(model, {Sharding::table, 2, {4, 3}}).traffic().pooled == 10 * 4 / 2.0);
  REQUIRE(ShardPlan(model, {Sharding::row, 4, {4, 3}}).traffic().ids == (7 * 3 + 2 * 3 * 4));
  REQUIRE(ShardPlan(model, {Sharding::row, 4, {4, 3}}).traffic().pooled == 10 * 4 * 3);
}

TEST_CASE("a plan gives up balance to fit, and otherwise refuses with the figures", "[shard plan]") {
  const auto plan = [](const Ints& rows, Sharding sharding, std::int64_t kib) {
    return ShardPlan(tables_of(rows), {sharding, 2, {0, 100, 100}, kib * 1024});
  };
  const auto refusal = [&](const Ints& rows, Sharding sharding, std::int64_t kib) -> std::string {
    try {
      plan(rows, sharding, kib);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "none";
  };
  REQUIRE(plan({20, 10, 10}, Sharding::table, 30).shard(0).load.work == 100 * 255);
  REQUIRE(plan({20, 10, 10}, Sharding::table, 20).shard(0).load.bytes == 20 * 1024);
  REQUIRE(refusal({30, 4, 4}, Sharding::table, 20) ==
          "the model does not fit: table t0, unless split by rows, needs 30.00 KiB, but a rank has 20.00 KiB; all "
          "tables need 38.00 KiB, and 2 ranks have 40.00 KiB");
  REQUIRE(refusal({30, 4, 4}, Sharding::row, 20) == "none");
  REQUIRE(refusal({30, 4, 4}, Sharding::row, 18).find("the fullest rank needs 19.00 KiB") != std::string::npos);
}

}  // namespace
}  // namespace test
