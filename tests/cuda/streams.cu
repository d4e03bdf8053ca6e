// What is particular to CUDA: streams, graphs, and faults that arrive late.
#include <deque>

#include "../backend/mirror.hpp"
#include "../backend/per_table.hpp"
#include "../backend/row_lists.hpp"
#include "../support/trial.hpp"
#include "streams.cuh"

namespace test {

std::string why_unavailable() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  return error == cudaSuccess && count > 0 ? "" : std::string("no GPU: ") + cudaGetErrorString(error);
}

namespace {

using Bags = tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Cuda>;
using DeviceBatch = MirroredBatch<std::int32_t>;

Bags initialized(const tbe::Layout& layout, tbe::Cuda device = {}) {
  Bags bags(layout, {}, device);
  bags.initialize({-1, 1});
  bags.synchronize();
  return bags;
}

/// Tables, state and step.
Floats contents(Bags& bags) {
  bags.synchronize();
  Floats all{static_cast<float>(bags.step_record().step)};
  for (int table = 0; table < bags.layout().table_count(); ++table) {
    const tbe::TableMemory<float>& memory = bags.memory(table);
    for (const Floats& part :
         {to_host<float>({memory.weights.data, memory.weights.shape().size()}), to_host<float>(memory.state[0])}) {
      all.insert(all.end(), part.begin(), part.end());
    }
  }
  return all;
}

/// The output serves as its own gradient.
void step(Bags& bags, const tbe::Batch<std::int32_t>& batch, tbe::Span<float> values) {
  bags.forward(batch, values);
  bags.backward(batch, values);
}

TEST_CASE("a captured step replays with new indices, offsets, batch sizes and rate") {
  const bool variable = GENERATE(false, true);
  const tbe::Layout layout = layout_of({16, 200, 16}, 30, {2, 1, 0});
  constexpr int batch_size = 100;
  const Stream stream;
  Bags captured = initialized(layout, stream.handle);
  Bags direct = initialized(layout);
  captured.reserve({4096, batch_size});

  Mirror<std::int32_t> indices(4096);
  Mirror<std::int32_t> offsets(3 * batch_size + 1);
  const Mirror<std::byte> map_storage(tbe::ops::map_bytes(layout, 1));
  const Mirror<float> values(batch_size * 232);
  tbe::BagMap map(map_storage.span());
  tbe::Batch<std::int32_t> batch{indices.span(), offsets.span()};
  const auto refresh_map = [&](int shift) {
    // The two features of one width trade samples, so the bags and the output keep their sizes.
    const std::vector<std::int32_t> sizes{batch_size + shift, batch_size, batch_size - shift};
    require_ok(tbe::ops::map_bags(layout, tbe::BatchSizes{sizes, 1}, map, tbe::Cuda(stream.handle)));
    batch.map = &map;
  };
  if (variable) refresh_map(0);
  const Graph graph(stream, [&] { step(captured, batch, values.span()); });

  Random random;
  for (const int shift : {0, 90, -100}) {
    Input input = random.batch(layout, {batch_size, 20});
    input.indices.resize(4096, -99);
    indices.set(input.indices);
    offsets.set(input.offsets);
    if (variable) refresh_map(shift);
    for (Bags* bags : {&captured, &direct}) bags->set_learning_rate(0.2F + static_cast<float>(shift) / 1000);
    graph.replay();
    captured.synchronize();
    step(direct, batch, values.span());
    direct.synchronize();
  }
  const Floats expected = contents(direct);
  REQUIRE(expected[0] == 3);
  require_same_bits(contents(captured), expected);
}

TEST_CASE("a steady step on a variable batch, with the weights' gradient, neither allocates nor waits") {
  const tbe::Layout layout = layout_of({8, 5}, 30);
  const Stream stream;
  Bags captured = initialized(layout, stream.handle);
  Bags direct = initialized(layout);
  captured.reserve({1000, 30, 3});
  const DeviceBatch input(Random().batch(layout, {10, 6, true, 3}));
  const Mirror<float> values(direct.output_shape(input.batch).size());
  const Mirror<float> weight_gradient(input.batch.indices.size());
  const auto train = [&](Bags& bags) {
    bags.forward(input.batch, values.span());
    bags.weight_gradient(input.batch, values.span(), weight_gradient.span());
    bags.skip_if_not_finite(values.span());
    bags.backward(input.batch, values.span());
  };
  const Graph graph(stream, [&] { train(captured); });
  graph.replay();
  const Floats replayed = contents(captured);
  train(direct);
  require_same_bits(replayed, contents(direct));
}

TEST_CASE("accumulating and clipping sparse gradients can be captured") {
  const tbe::Layout layout = layout_of({8, 5}, 30);
  const Stream stream;
  Bags captured = initialized(layout, stream.handle);
  Bags direct = initialized(layout);
  Random random;
  const DeviceBatch first(random.batch(layout));
  const DeviceBatch second(random.batch(layout));
  const Mirror<float> gradient(random.values(5 * 13));
  tbe::GradientBuffer buffers[3];
  const auto train = [&](Bags& bags) {
    bags.sparse_backward(first.batch, gradient.span(), buffers[0]);
    bags.sparse_backward(second.batch, gradient.span(), buffers[1]);
    bags.merge({buffers[0], buffers[1]}, buffers[2]);
    bags.clip_by_norm(buffers[2], {1.5F});
    bags.apply(buffers[2]);
  };
  train(captured);
  Graph(stream, [&] { train(captured); }).replay();
  const Floats replayed = contents(captured);
  for (int n = 0; n < 2; ++n) train(direct);
  require_same_bits(replayed, contents(direct));
}

TEST_CASE("a PerTable step through a compact gradient and its norm can be captured") {
  // The worst case is far more than this batch needs, so a buffer with no room given would ask the plan.
  const tbe::Layout layout = layout_of({1, 64}, 100);
  const per_table::Optimizers list{tbe::Adam{}, example::CowClip{}};
  const Stream stream;
  per_table::Bags captured(layout, list, tbe::Cuda(stream.handle));
  per_table::Bags direct(layout, list);
  const DeviceBatch input(Input({0, 1, 2, 3, 4, 5, 6, 7}, {0, 7, 8}));
  const Mirror<float> gradient(Random().values(65));
  const Mirror<double> norm(1);
  tbe::GradientBuffer sparse(tbe::Compact{GENERATE(0, 80)});
  const auto train = [&](per_table::Bags& bags) {
    bags.sparse_backward(input.batch, gradient.span(), sparse);
    bags.gradient_norm(sparse, norm.span().data());
    bags.clip_by_norm(sparse, {0.5F, nullptr, nullptr, norm.span()});
    bags.apply(sparse);
  };
  for (per_table::Bags* bags : {&captured, &direct}) bags->initialize({-1, 1});
  train(captured);
  Graph(stream, [&] { train(captured); }).replay();
  captured.synchronize();
  REQUIRE(sparse.view().values.cols < 2 * 71);
  for (int n = 0; n < 2; ++n) train(direct);
  for (const int table : {0, 1})
    require_same_bits(per_table::table_of(captured, table), per_table::table_of(direct, table));
}

TEST_CASE("planning the next batch on a second stream gives the serial run's bits") {
  const tbe::Layout layout = layout_of({4, 32, 7}, 40);
  const Stream training;
  const Stream planning;
  Bags overlapped = initialized(layout, training.handle);
  Bags serial = initialized(layout);
  Random random;
  std::deque<DeviceBatch> inputs;
  for (int n = 0; n < 6; ++n) inputs.emplace_back(random.batch(layout, {20, 6, n % 2 == 0, 1 + n % 3}));
  const Mirror<float> buffer(60 * 43);
  const auto values_for = [&](const DeviceBatch& input) {
    return tbe::Span(buffer.span().data(), serial.output_shape(input.batch).size());
  };
  tbe::PlanBuffer plans[2];
  overlapped.reserve({2000, 60, 3});
  for (tbe::PlanBuffer& plan : plans) overlapped.reserve({2000, 60, 3}, plan);

  overlapped.plan(inputs[0].batch, plans[0], tbe::Cuda(planning.handle));
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    // Plan n must be ready, and step n - 1 must be done with the buffer that plan n + 1 takes.
    planning.wait_for(training);
    training.wait_for(planning);
    if (n + 1 < inputs.size()) overlapped.plan(inputs[n + 1].batch, plans[(n + 1) % 2], tbe::Cuda(planning.handle));
    overlapped.forward(inputs[n].batch, values_for(inputs[n]));
    overlapped.backward(plans[n % 2], values_for(inputs[n]));
  }
  const Floats result = contents(overlapped);
  for (const DeviceBatch& input : inputs) step(serial, input.batch, values_for(input));
  require_same_bits(result, contents(serial));
}

TEST_CASE("a plan made beside the lookup gives the serial run's bits, also in a graph") {
  const bool in_graph = GENERATE(false, true);
  const tbe::Layout layout = layout_of({4, 32, 7}, 40);
  constexpr int batch_size = 20;
  const Stream training;
  const Stream side;
  Bags overlapped = initialized(layout, tbe::Cuda(training.handle).with_side_stream(side.handle));
  Bags serial = initialized(layout);
  tbe::PlanBuffer plan;
  overlapped.reserve({400, batch_size});
  overlapped.reserve({400, batch_size}, plan);

  // The ids are copied in on the main stream just before the call, and overwritten just after it, so a plan that
  // started too early or ended too late would meet bad ones.
  Mirror<std::int32_t> next_indices(400);
  const Mirror<std::int32_t> indices(Ints(400, -99));
  Mirror<std::int32_t> offsets(3 * batch_size + 1);
  const Mirror<float> values(batch_size * 43);
  const auto train = [&] {
    constexpr std::size_t bytes = 400 * sizeof(std::int32_t);
    require_success(
        cudaMemcpyAsync(indices.span().data(), next_indices.span().data(), bytes, cudaMemcpyDefault, training.handle));
    overlapped.forward({indices.span(), offsets.span()}, values.span(), plan);
    require_success(cudaMemsetAsync(indices.span().data(), 0x7f, bytes, training.handle));
    overlapped.backward(plan, values.span());
  };
  std::optional<Graph> graph;
  if (in_graph) graph.emplace(training, train);

  Random random;
  for (int n = 0; n < 3; ++n) {
    Input input = random.batch(layout, {batch_size, 6});
    input.indices.resize(400, -99);
    next_indices.set(input.indices);
    offsets.set(input.offsets);
    in_graph ? graph->replay() : train();
    overlapped.synchronize();
    step(serial, {next_indices.span(), offsets.span()}, values.span());
    serial.synchronize();
  }
  require_same_bits(contents(overlapped), contents(serial));
}

TEST_CASE("a batch whose gradients cannot be placed in 32 bits trains the right rows", "[large]") {
  // A place takes 21 bits for the column and 12 for the sample. Only the last sample has ids.
  constexpr int batch_size = 2049;
  constexpr int dim = 1 << 20;
  const tbe::Layout layout({{"wide", 1, dim}, {"narrow", 3, 2}});
  Bags bags(layout, tbe::RowwiseAdagrad{1, 0});
  Input input({2, 1}, Ints(2 * batch_size + 1), {1, -1});
  input.offsets.back() = 2;
  const Mirror<float> gradient(std::size_t{batch_size} * (dim + 2));
  const Floats last{3, -3};
  require_ok(bags.device().copy(gradient.span().end() - 2, last.data(), sizeof(float) * 2));
  const DeviceBatch mirrored(input);
  bags.backward(mirrored.batch, gradient.span());
  Floats rows(6);
  bags.read_rows(1, 0, rows);
  require_close(rows, {0, 0, 1, -1, -1, 1});
}

__global__ void read_fault_code(const tbe::FaultRecord* record, float* code) {
  *code = static_cast<float>(static_cast<int>(record->fault.code));
}

TEST_CASE("a fault stays until it is read, and only its own step changes nothing") {
  const tbe::Layout layout = layout_of({4}, 5);
  Bags bags = initialized(layout);
  Bags clean = initialized(layout);
  const DeviceBatch good(Input({1, 2}, {0, 2}));
  const DeviceBatch bad(Input({1, 7}, {0, 2}));
  const DeviceBatch worse(Input({9, 2}, {0, 2}));
  const Mirror<float> values(4);
  // After a poll, the calls that follow leave faults to the next one.
  require_ok(finished(bags, bags.try_poll()));
  for (const DeviceBatch* input : {&good, &bad, &good, &worse}) step(bags, input->batch, values.span());
  const Mirror<float> seen(1);
  read_fault_code<<<1, 1>>>(bags.tables().fault_record(), seen.span().data());
  REQUIRE(seen.floats()[0] == static_cast<float>(static_cast<int>(tbe::Code::bad_id)));

  tbe::Status status;
  SECTION("by synchronize") { status = bags.try_synchronize(); }
  SECTION("by a poll") {
    require_ok(bags.try_poll());
    require_success(cudaDeviceSynchronize());
    status = bags.try_poll();
  }
  SECTION("by synchronize, after a poll has fetched it") {
    require_ok(bags.try_poll());
    status = bags.try_synchronize();
  }
  require_error(status, tbe::Code::bad_id, {"id 7"});
  REQUIRE(status.fault().step == 1);
  require_ok(bags.try_synchronize());
  for (int n = 0; n < 2; ++n) step(clean, good.batch, values.span());
  require_same_bits(contents(bags), contents(clean));
}

TEST_CASE("CUDA's errors reach the caller, and do not linger") {
  const tbe::Layout layout = layout_of({4}, 5);
  const Stream stream;
  Bags bags = initialized(layout, stream.handle);
  const DeviceBatch input(Input({1, 2}, {0, 2}));
  const Mirror<float> values(Floats(4, 1));

  // Without `reserve` the workspace has to grow, which a capture forbids.
  cudaGraph_t graph = nullptr;
  require_success(cudaStreamBeginCapture(stream.handle, cudaStreamCaptureModeGlobal));
  const tbe::Status status = bags.try_backward(input.batch, values.span());
  if (cudaStreamEndCapture(stream.handle, &graph) == cudaSuccess) cudaGraphDestroy(graph);
  cudaGetLastError();
  require_error(status, tbe::Code::device_error, {"CUDA error"});
  REQUIRE(status.device_code() != cudaSuccess);

  std::optional<Bags> huge;
  require_error(Bags::try_create(huge, layout_of({1 << 17}, 0xffffffff)), tbe::Code::out_of_memory, {"tables"});
  step(bags, input.batch, values.span());
  REQUIRE(contents(bags)[0] == 1);
}

TEST_CASE("a managed table is managed memory") {
  std::vector<tbe::Table> tables{{"near", 9, 4}, {"far", 9, 4}};
  tables[1].placement = tbe::Placement::managed;
  Bags bags{tbe::Layout(tables)};
  for (const int table : {0, 1}) {
    cudaPointerAttributes attributes{};
    require_success(cudaPointerGetAttributes(&attributes, bags.memory(table).weights.data));
    REQUIRE(attributes.type == (table == 0 ? cudaMemoryTypeDevice : cudaMemoryTypeManaged));
  }
}

}  // namespace
}  // namespace test
