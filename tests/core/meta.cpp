// Meta alone. backend/meta.cpp holds it to the real devices.
#include <tbe/tbe.hpp>

#include "../support/trial.hpp"

namespace test {
namespace {

template <class T>
tbe::Span<T> sized(std::size_t size) {
  return {static_cast<T*>(nullptr), size};
}

tbe::Batch<std::int64_t> batch_of(std::size_t indices, std::size_t bags) {
  return {sized<const std::int64_t>(indices), sized<const std::int64_t>(bags + 1)};
}

tbe::Layout uncapped_mlperf() {
  std::vector<tbe::Table> tables;
  for (const int rows :
       {40000000, 39060, 17295, 7424, 20265, 3,  7122,     1543,     63,       40000000, 3067956, 405282, 10,
        2209,     11938, 155,   4,    976,   14, 40000000, 40000000, 40000000, 590152,   12973,   108,    36})
    tables.emplace_back("table", rows, 128);
  return tbe::Layout(tables);
}

template <class emb_t, class Optimizer>
void check_size(std::size_t bytes_per_row) {
  constexpr std::size_t rows = 204184588;
  REQUIRE(tbe::ops::table_bytes<emb_t>(uncapped_mlperf(), Optimizer{}) == rows * bytes_per_row);
  const tbe::EmbeddingBags<std::int64_t, emb_t, Optimizer, tbe::Sum, tbe::Meta> bags(uncapped_mlperf());
  REQUIRE(bags.table_bytes() - rows * bytes_per_row < 50000);
}

TEST_CASE("Meta sizes the uncapped MLPerf model") {
  check_size<float, tbe::Sgd>(512);
  check_size<tbe::Half, tbe::RowwiseAdagrad>(256 + 4);
  check_size<tbe::BFloat16, tbe::Adam>(256 + 1024 + 4);
  const tbe::QuantizedBags<int, tbe::Sum, tbe::Meta> served(uncapped_mlperf(), std::vector(26, tbe::RowFormat::int4));
  REQUIRE(served.table_bytes() - std::size_t{204184588} * 68 < 50000);
}

TEST_CASE("Meta runs a step whose sizes are past 32 bits") {
  tbe::EmbeddingBags<std::int64_t, float, tbe::Adam, tbe::Sum, tbe::Meta> bags(uncapped_mlperf());
  const auto batch = batch_of(std::size_t{1} << 25, std::size_t{26} << 20);
  const tbe::Shape shape = bags.output_shape(batch);
  REQUIRE(shape.size() == std::size_t{26 * 128} << 20);
  bags.forward(batch, sized<tbe::Half>(shape.size()));
  bags.weight_gradient(batch, sized<float>(shape.size()), sized<float>(std::size_t{1} << 25));
  bags.backward(batch, sized<float>(shape.size()));
  bags.synchronize();
  REQUIRE(bags.workspace_bytes() > 4 * shape.size());
  REQUIRE(bags.workspace_bytes() < 4 * shape.size() + (std::size_t{64} << 25));

  tbe::GradientBuffer gradient;
  bags.sparse_backward(batch, sized<float>(shape.size()), gradient);
  REQUIRE(gradient.view().values.shape() == tbe::Shape{1 << 25, 128});
  bags.clip_by_norm(gradient, {});
  bags.apply(gradient);
  const tbe::RowIds<int> ids{sized<const int>(1000), sized<const int>(1000)};
  bags.update_rows(ids, sized<const float>(128000));
  bags.gather_rows(ids, sized<float>(128000));
}

TEST_CASE("ten times the batch or the tables takes at most eleven times the workspace") {
  for (const tbe::Meta meta : {tbe::Meta::like_cpu(8), tbe::Meta::like_cuda()}) {
    const auto bytes = [&](std::size_t tables, std::size_t batch_size) {
      tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, tbe::Meta> bags(layout_of(std::vector(tables, 256), 100000),
                                                                         {}, meta);
      bags.reserve({tables * batch_size * 20, batch_size});
      return bags.workspace_bytes();
    };
    REQUIRE(bytes(8, 5120) <= 11 * bytes(8, 512));
    REQUIRE(bytes(80, 512) <= 11 * bytes(8, 512));
  }
}

TEST_CASE("Meta takes buffers that have a size and no address") {
  const tbe::Layout layout = layout_of({4}, 10);
  const tbe::Meta meta;
  const std::vector<tbe::TableMemory<float>> memory{{{nullptr, 10, 4}}};
  tbe::TableSet<float> small(layout, sized<std::byte>(8));
  require_error(tbe::ops::bind(small, memory, meta), tbe::Code::invalid_argument, {"metadata buffer has 8 bytes"});
  tbe::TableSet<float> tables(layout, sized<std::byte>(tbe::ops::metadata_bytes(layout)));
  require_ok(tbe::ops::bind(tables, memory, meta));

  const tbe::Capacity capacity{5, 2, 8};
  const auto scratch = sized<std::byte>(tbe::ops::scratch_bytes(layout, capacity, meta));
  tbe::Plan plan(sized<std::byte>(tbe::ops::plan_bytes(layout, capacity, meta)));
  require_error(tbe::ops::plan<tbe::Sum>(tables, batch_of(5000, 2), plan, scratch, meta), tbe::Code::invalid_argument,
                {"plan's storage"});
  require_error(tbe::ops::plan<tbe::Sum>(tables, batch_of(5, 2), plan, {}, meta), tbe::Code::invalid_argument,
                {"scratch has 0"});
  require_ok(tbe::ops::plan<tbe::Sum>(tables, batch_of(5, 2), plan, scratch, meta));
  require_ok(tbe::ops::backward(tables, plan, sized<float>(8), tbe::Sgd{}, scratch, meta));
  require_error(tbe::ops::backward(tables, plan, sized<float>(8), tbe::Sgd{}, {}, meta), tbe::Code::invalid_argument,
                {"scratch has 0"});
  require_error(tbe::ops::backward(tables, plan, sized<float>(8), tbe::Adagrad{}, scratch, meta),
                tbe::Code::invalid_argument, {"state slot"});
}

}  // namespace
}  // namespace test
