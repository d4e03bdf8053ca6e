// What an owner leaves alone on CUDA: memory that a graph or a queued kernel needs, and the caller's errors and stream.
#include "../backend/call_walk.hpp"
#include "streams.cuh"

namespace test::call_walk {

TEST_CASE("no call is failed by a CUDA error of the caller's") {
  const int failures = Walk(1).failures({}, [](const Call& call, World& world) {
    REQUIRE(cudaSetDevice(-1) != cudaSuccess);
    const tbe::Status status = call.run(world);
    cudaGetLastError();
    return status;
  });
  REQUIRE(failures == 0);
}

TEST_CASE("no call of an owner on another stream uses the default stream") {
  const Stream stream;
  World world(1, 3, stream.handle);
  // Freeing memory waits for every stream, so the workspace is first left to settle.
  for (const Calls& calls : {creations(), shuffled_calls(1), shuffled_calls(1)}) {
    for (const Call& call : calls) require_ok(call.run(world));
  }

  // While a blocking stream is being captured, any use of the default stream is an error that spoils the capture.
  cudaStream_t blocking = nullptr;
  cudaGraph_t graph = nullptr;
  require_success(cudaStreamCreate(&blocking));
  require_success(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeRelaxed));
  for (const Call& call : shuffled_calls(1)) {
    INFO(call.name);
    require_ok(call.run(world));
  }
  const bool misused = GENERATE(false, true);
  if (misused) REQUIRE(cudaMemsetAsync(world.output.span().data(), 0, 4, nullptr) != cudaSuccess);
  REQUIRE((cudaStreamEndCapture(blocking, &graph) != cudaSuccess) == misused);
  if (!misused) require_success(cudaGraphDestroy(graph));
  cudaGetLastError();
  require_success(cudaStreamDestroy(blocking));
}

/// A step of each kind, through the world's buffers.
void train_on(World& world, const tbe::Batch<int>& batch, tbe::Span<float> values) {
  world.bags->forward(batch, values, world.plan);
  world.bags->backward(world.plan, values);
  world.bags->forward(batch, values);
  world.bags->backward(batch, values);
  world.bags->sparse_backward(batch, values, world.padded);
  world.bags->apply(world.padded);
}

/// Trains on a small batch, on one that outgrows every buffer, and on the small one again.
Floats trained_while_growing(const Stream& stream, bool captures, bool waits) {
  World world(1, 2, stream.handle);
  for (const Call& call : creations()) require_ok(call.run(world));
  const MirroredBatch<int> large(world.random.batch(world.id_ranges, {12, 4, false, 5}));
  const Mirror<float> large_values(world.bags->output_shape(large.batch).size());
  world.bags->initialize({-1, 1});
  const auto small_steps = [&] {
    train_on(world, world.variable.batch, world.output_of(world.variable));
    if (waits) world.bags->synchronize();
  };
  small_steps();
  std::optional<Graph> graph;
  if (captures) graph.emplace(stream, small_steps);
  world.ledger.young = {};
  const int freed = world.ledger.old_blocks_freed;
  train_on(world, large.batch, large_values.span());
  if (captures) {
    REQUIRE(world.ledger.old_blocks_freed == freed);
    graph->replay();
  } else {
    REQUIRE(world.ledger.old_blocks_freed > freed);
    small_steps();
  }
  world.padded = {};
  world.plan = {};
  return state_of(world);
}

TEST_CASE("memory that is outgrown or dropped is kept until queued work and graphs have no use for it") {
  const Stream stream;
  const Floats expected = trained_while_growing(stream, false, true);
  require_same_bits(trained_while_growing(stream, false, false), expected);
  require_same_bits(trained_while_growing(stream, true, false), expected);
}

}  // namespace test::call_walk
