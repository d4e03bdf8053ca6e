// Gradients that nobody has looked at yet, as streams and graphs meet them.
#include "../backend/keyed_tables.hpp"
#include "../support/random.hpp"
#include "streams.cuh"

namespace test::kept_on_streams {

struct Clipping {
  Stream stream;
  tbe::Cuda device{stream.handle};
  KeyedBags bags{layout_of({2}, 5), {}, device};
  KeyedBatch input{Input({4, 1}, {0, 1, 2})};
  Mirror<float> gradient{Floats{3, 0, 0, 4}};
  tbe::GradientBuffer buffer;

  void sum() {
    bags.sparse_backward(input.batch, gradient.span(), buffer);
    bags.clip_by_norm(buffer, {2.5F});
  }

  Floats rows() const {
    Floats all(10);
    bags.read_rows(0, 0, all);
    return all;
  }
};

TEST_CASE("the first look at a gradient follows its stream, and is ready for any other") {
  Clipping run;
  run.sum();
  require_close(to_host<float>({run.buffer.view().values.data, 4}), {0, 2, 1.5, 0});
}

TEST_CASE("a graph that is captured after plain calls leaves each replay's gradient in the arrays") {
  Clipping run;
  run.sum();
  run.bags.apply(run.buffer);
  const Graph graph(run.stream, [&] {
    run.sum();
    run.bags.apply(run.buffer);
  });
  const tbe::SparseGradient view = run.buffer.view();
  require_success(cudaDeviceSynchronize());
  run.gradient.set(Floats{0, 1, 2, 0});
  graph.replay();
  run.bags.synchronize();
  require_close(to_host<float>({view.values.data, 4}), {2, 0, 0, 1});
  REQUIRE(run.bags.step_record().step == 2);
}

TEST_CASE("a graph of apply alone takes the gradients of later plain calls") {
  Clipping replayed;
  Clipping called;
  for (Clipping* run : {&replayed, &called}) {
    run->sum();
    run->bags.apply(run->buffer);
  }
  const Graph graph(replayed.stream, [&] { replayed.bags.apply(replayed.buffer); });
  require_success(cudaDeviceSynchronize());
  for (Clipping* run : {&replayed, &called}) {
    run->gradient.set(Floats{0, 1, 2, 0});
    run->sum();
  }
  graph.replay();
  called.bags.apply(called.buffer);
  require_same_bits(replayed.rows(), called.rows());
}

}  // namespace test::kept_on_streams
