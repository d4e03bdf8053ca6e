// Prints the shard plan of MLPerf's DLRM-DCNv2 at its full size. It allocates no table and needs no MPI.
#include <algorithm>
#include <cstdio>

#include "common/command_line.hpp"
#include "common/run_main.hpp"
#include "sharded/shard_plan.hpp"

namespace example {
namespace {

constexpr int dim = 128;
constexpr std::int64_t rows[] = {40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
                                 40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
                                 14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
constexpr double lookups[] = {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

void print(const ShardPlan& plan) {
  std::printf("%4s %6s %11s %17s\n", "rank", "tables", "memory", "lookups a sample");
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    const Shard& shard = plan.shard(rank);
    std::printf("%4d %6d %11s %17.2f\n", rank, shard.layout.table_count(),
                describe_bytes(static_cast<double>(shard.load.bytes)).c_str(), shard.load.work / dim);
  }
  const Traffic traffic = plan.traffic();
  std::printf("bytes between ranks for a sample: %.0f of ids and lengths, %.0f of pooled rows, %.0f of gradient\n",
              traffic.ids, traffic.pooled, traffic.pooled);
}

void run(int argc, char** argv) {
  PlanRequest request{Sharding::table, 8, {std::begin(lookups), std::end(lookups)}};
  std::string sharding = "table";
  std::optional<std::int64_t> memory_mib;
  const Command command{
      "Usage: tbe_mlperf_plan [OPTIONS]\n\n"
      "Computes how MLPerf's DLRM-DCNv2 would be sharded, with fp32 tables and row-wise Adagrad.",
      {name_option("sharding", "table or row", sharding),
       number_option("ranks", "how many share the tables", request.ranks, {1, 4096}),
       optional_number_option("memory", "MiB that a rank has for tables and state", memory_mib, {1, 1 << 24})}};
  if (parse_command_line(command, argc, argv)) throw std::runtime_error("expected no file");
  request.sharding = sharding_named(sharding);
  if (memory_mib) request.memory_bytes = *memory_mib << 20;

  std::vector<tbe::Table> tables;
  for (const std::int64_t size : rows) tables.emplace_back("C" + std::to_string(tables.size() + 1), size, dim);
  print(ShardPlan(tbe::Layout(tables), request));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_mlperf_plan", [&] { example::run(argc, argv); });
}
