// Files of each format version, which every later release must read. They are never written again.
#include "support.hpp"

namespace test {
namespace {

std::string kept(int format, const std::string& kind) {
  return TBE_TEST_IO "/version_" + std::to_string(format) + "/" + kind + ".safetensors";
}

}  // namespace

TEST_CASE("a training checkpoint of each format version loads") {
  const int format = GENERATE(1, 2, 3);
  const tbe::FileInfo file = tbe::inspect(kept(format, "training"));
  CHECK(file.format_version == format);
  CHECK(file.kind == tbe::FileKind::training);
  CHECK(file.optimizer == "partial_rowwise_adam");
  CHECK(file.total_rows == std::vector<std::int64_t>{3, 100});
  CHECK(file.layout.table_of(2) == 1);

  tbe::Table items = shard({"item", 10, 4}, 5, 20);
  items.padding_row = 0;
  tbe::PartialRowwiseAdam adam;
  adam.beta1 = file.settings.at("beta1");
  tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::PartialRowwiseAdam> bags(tbe::Layout({{"user", 3, 3}, items}), adam,
                                                                            tracking());
  tbe::load(bags, kept(format, "training"));
  CHECK(adam.beta1 == 0.5F);
  CHECK(rows_of(bags, 0) == std::vector<float>{1, 2, 3, 4, 5, 6, -3, -2, -1});
  CHECK(rows_of(bags, 1, 7, 2) == std::vector<float>{38, 39, 40, 41, -8, -7, -6, -5});
  CHECK(bags.memory(1).state[0][39] == 139);
  CHECK(bags.memory(1).state[1][9] == 209);
  CHECK(bags.memory(0).changed[0] == 0b100);
  CHECK(bags.memory(1).changed[0] == 0b11'0000'0000);
  const tbe::StepRecord record = bags.step_record();
  CHECK(record.step == 7);
  CHECK(record.seed == 0xfedcba9876543210);
  CHECK(record.lr == 0.25F);
  CHECK_FALSE(record.allow_not_finite);
  CHECK(record.tables[0].rate_factor == 2);
  CHECK(record.tables[1].frozen);
  CHECK(bags.version() == 3);
}

TEST_CASE("quantized tables of each format version load, and take a delta") {
  const int format = GENERATE(1, 2, 3);
  const tbe::FileInfo file = tbe::inspect(kept(format, "quantized"));
  CHECK(file.formats == std::vector{RowFormat::fp32, RowFormat::int2});
  Server server(file.layout, file.formats, file.options);
  tbe::load(server, kept(format, "quantized"));
  CHECK(server.memory(1).remapping[1] == 1);
  CHECK(server.memory(1).remapping[8] == tbe::no_row);
  CHECK(rows_of(server, 0) == std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8, 9});
  CHECK(rows_of(server, 1, 0, 2) == std::vector<float>{46, 47, 48, 49, 14, 15, 16, 17});

  tbe::load_delta(server, kept(format, "delta"));
  CHECK(rows_of(server, 0) == std::vector<float>{1, 2, 3, 4, 5, 6, -3, -2, -1});
  CHECK(rows_of(server, 1, 0, 2) == std::vector<float>{-4, -3, -2, -1, 14, 15, 16, 17});
  CHECK((server.version() & 0xffffffff) == 4);
}

}  // namespace test
