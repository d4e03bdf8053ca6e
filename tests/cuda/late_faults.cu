// Faults that reach a caller who neither polls nor synchronizes the owner.
#include <tbe/publish.hpp>

#include "../backend/keyed_tables.hpp"
#include "runtime_hooks.cuh"
#include "streams.cuh"

namespace test::late_faults {

const tbe::Layout layout({{"rows", 5, 4}});

TEST_CASE("a later lookup reports a bad id once, and still writes its output") {
  const bool in_graph = GENERATE(false, true);
  const Stream stream;
  Served server(layout, {tbe::RowFormat::fp32}, stream.handle);
  server.write_rows(0, 1, Floats{1, 2, 3, 4});
  const MirroredBatch<std::int32_t> good(singles({1}));
  const MirroredBatch<std::int32_t> bad(singles({9}));
  const Mirror<float> output(4);
  const auto bad_request = [&] { server.forward(bad.batch, output.span()); };
  in_graph ? Graph(stream, bad_request).replay() : bad_request();
  require_success(cudaDeviceSynchronize());
  // A capture neither fetches the fault nor is spoilt by it.
  const Graph graph(stream, [&] { server.forward(good.batch, output.span()); });

  for (int request = 0; request < 4; ++request) {
    require_success(cudaMemsetAsync(output.span().data(), 0, 16, stream.handle));
    const tbe::Status status = server.try_forward(good.batch, output.span());
    request == 1 ? require_error(status, tbe::Code::bad_id, {"id 9"}) : require_ok(status);
    require_success(cudaDeviceSynchronize());
    require_same_bits(output.floats(), {1, 2, 3, 4});
  }
  require_ok(server.try_synchronize());
}

TEST_CASE("a trainer hears of a bad id at the end of a step, and loses no good batch") {
  const bool applies = GENERATE(false, true);
  const bool polls = GENERATE(false, true);
  KeyedBags bags(layout);
  const KeyedBatch good(singles({1}));
  const KeyedBatch bad(singles({9}));
  const Mirror<float> values(4);
  tbe::GradientBuffer sparse;
  int reports = 0;
  for (int step = 0; step < 6; ++step) {
    const tbe::Batch<std::int64_t>& batch = (step == 1 ? bad : good).batch;
    for (int part = 0; part < (applies ? 2 : 1); ++part) {
      require_ok(bags.try_forward(batch, values.span()));
      if (applies) require_ok(bags.try_sparse_backward(batch, values.span(), sparse));
    }
    tbe::Status status = applies ? bags.try_apply(sparse) : bags.try_backward(batch, values.span());
    if (polls) {
      require_ok(status);
      status = bags.try_poll();
    }
    require_success(cudaDeviceSynchronize());
    if (status.ok()) continue;
    require_error(status, tbe::Code::bad_id, {"id 9"});
    ++reports;
  }
  REQUIRE(reports == 1);
  REQUIRE(bags.step_record().step == 5);
}

TEST_CASE("a caller who takes sparse gradients and never applies them hears of a bad id from a lookup") {
  KeyedBags bags(layout);
  const KeyedBatch good(singles({1}));
  const KeyedBatch bad(singles({9}));
  const Mirror<float> values(4);
  tbe::GradientBuffer sparse;
  for (int step = 0; step < 5; ++step) {
    const tbe::Batch<std::int64_t>& batch = (step == 1 ? bad : good).batch;
    const tbe::Status status = bags.try_forward(batch, values.span());
    step == 3 ? require_error(status, tbe::Code::bad_id, {"id 9"}) : require_ok(status);
    bags.sparse_backward(batch, values.span(), sparse);
    require_success(cudaDeviceSynchronize());
  }
}

TEST_CASE("a later gather reports a bad row, but a publication does not fail for it") {
  KeyedBags bags(layout);
  Served server(layout, {tbe::RowFormat::fp32});
  const RowList<> good({0}, {1});
  const Mirror<float> values(4);
  bags.gather_rows(RowList<>({0}, {9}).ids(), values.span());
  for (int publication = 0; publication < 3; ++publication) require_ok(tbe::try_publish(bags, server));
  require_ok(bags.try_gather_rows(good.ids(), values.span()));
  require_success(cudaDeviceSynchronize());
  require_error(bags.try_gather_rows(good.ids(), values.span()), tbe::Code::bad_row, {"row 9"});
}

TEST_CASE("watching for faults takes no launch while there is none") {
  const KeyedBags bags(layout);
  const KeyedBatch input(singles({1}));
  const Mirror<float> output(4);
  int launches = 0;
  const AfterEachLaunch count([&](cudaStream_t /*stream*/) { ++launches; });
  for (int request = 0; request < 3; ++request) {
    bags.forward(input.batch, output.span());
    bags.synchronize();
  }
  REQUIRE(launches == 3);
}

TEST_CASE("a fault that another stream records while synchronize clears the record is not lost") {
  const Stream stream;
  const Stream other;
  const KeyedBags bags(layout, {}, stream.handle);
  const KeyedBatch first(singles({9}));
  const KeyedBatch second(singles({7}));
  const Mirror<float> output(4);
  bags.forward(first.batch, output.span());
  {
    bool is_due = true;
    const AfterEachLaunch intrude([&](cudaStream_t /*stream*/) {
      if (!std::exchange(is_due, false)) return;
      other.wait_for(stream);
      require_ok(tbe::ops::forward<tbe::Sum>(bags.tables(), second.batch, output.span(), tbe::Cuda(other.handle)));
      require_success(cudaDeviceSynchronize());
    });
    require_error(bags.try_synchronize(), tbe::Code::bad_id, {"id 9"});
  }
  require_error(bags.try_synchronize(), tbe::Code::bad_id, {"id 7"});
}

}  // namespace test::late_faults
