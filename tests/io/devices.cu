// Files between the GPU and the CPU.
#include "../support/model.hpp"
#include "background.cpp"  // NOLINT(bugprone-suspicious-include): its cases are for both devices

namespace test {

std::string why_unavailable() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0 ? "" : "there is no GPU";
}

TEST_CASE_METHOD(ScratchFolder, "a run that goes through the CPU resumes with the bits of never stopping") {
  tbe::Table items = two_tables().table(1);
  items.placement = tbe::Placement::managed;
  const tbe::Layout layout({two_tables().table(0), items}, {0, 1, 1});
  Trainer unbroken = trained(3, layout);
  unbroken.set_rate_factor(1, 0.5F);
  unbroken.set_version(4);
  tbe::save(unbroken, "from_gpu");

  TrainerOn<tbe::Cpu> on_cpu(layout, {}, tracking());
  tbe::load(on_cpu, "from_gpu");
  CHECK(Snapshot(on_cpu) == Snapshot(unbroken));
  tbe::save(on_cpu, "from_cpu");

  Trainer resumed(layout, {}, tracking());
  tbe::load(resumed, "from_cpu");
  for (int number = 3; number < 6; ++number) {
    train(unbroken, number);
    train(resumed, number);
  }
  CHECK(Snapshot(resumed) == Snapshot(unbroken));
  CHECK(Snapshot(resumed) != Snapshot(on_cpu));
}

TEST_CASE_METHOD(ScratchFolder, "servers on both devices follow a trainer on the GPU") {
  Trainer trainer = trained(1);
  tbe::save(trainer, "model");
  const std::vector<std::int32_t> remapping = keep_every(2, 50);
  Server on_gpu(two_tables(), served_formats(), {tbe::Bounds::fail, {}, 16, {}, {{}, remapping}});
  tbe::load(on_gpu, "model");
  tbe::save(on_gpu, "from_gpu");
  const tbe::FileInfo file = tbe::inspect("from_gpu");
  ServerOn<tbe::Cpu> on_cpu(file.layout, file.formats, file.options);
  tbe::load(on_cpu, "from_gpu");
  CHECK(Snapshot(on_cpu) == Snapshot(on_gpu));

  train(trainer, 1);
  // A fault that nobody has read yet must neither spoil a delta nor be lost.
  const Mirror<std::int32_t> bad_ids(std::vector{0, 0, 50});
  const Mirror<std::int32_t> offsets(std::vector{0, 1, 2, 3});
  const Mirror<float> pooled(18);
  trainer.forward({bad_ids.span(), offsets.span()}, pooled.span());
  on_gpu.forward({bad_ids.span(), offsets.span()}, pooled.span());
  tbe::save_delta(trainer, "1", {served_formats()});
  tbe::save_delta(trainer, "2", {served_formats()});  // Of no rows.
  CHECK(trainer.try_synchronize().code() == tbe::Code::bad_id);
  cudaStream_t side = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
  tbe::PreparedDelta delta;
  for (const char* path : {"1", "2"}) {
    tbe::prepare_delta(on_gpu, path, delta, tbe::Cuda(side));
    while (!delta.done()) tbe::commit_delta(on_gpu, delta, 5);
    CHECK(on_gpu.try_synchronize().code() == (delta.size() > 0 ? tbe::Code::bad_id : tbe::Code::ok));
    tbe::load_delta(on_cpu, path);
  }
  CHECK(cudaStreamDestroy(side) == cudaSuccess);
  CHECK(rows_of(on_gpu, 0) == quantized_rows_of(trainer, 0, RowFormat::int8));
  CHECK(Snapshot(on_cpu) == Snapshot(on_gpu));
  check_delta_refused(on_gpu, "2", "applied already");

  tbe::save(on_cpu, "from_cpu");
  Server back = pruned_server(two_tables(), served_formats(), remapping);
  tbe::load(back, "from_cpu");
  CHECK(Snapshot(back) == Snapshot(on_gpu));
}

TEST_CASE_METHOD(ScratchFolder, "a server on the GPU follows a trainer's growth, until a graph has captured it") {
  keyed::Trainer<> trainer(keyed::layout_of(10), {}, tracking());
  keyed::Server<> server(trainer.layout(), {RowFormat::fp32});
  keyed::train(trainer, 0, 5);
  trainer.grow(0, 20);
  keyed::train(trainer, 5, 5);
  tbe::save_delta(trainer, "1");
  tbe::load_delta(server, "1");
  CHECK(rows_by_key(server) == rows_by_key(trainer));

  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  const KeyedBatch input(singles({1}));
  const Mirror<float> output(3);
  REQUIRE(cudaStreamCreate(&stream) == cudaSuccess);
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  server.forward(input.batch, output.span(), tbe::Cuda(stream));
  trainer.forward(input.batch, output.span(), tbe::Cuda(stream));
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  trainer.grow(0, 40);
  keyed::train(trainer, 10, 8);
  tbe::save_delta(trainer, "2");
  check_refused(tbe::try_load_delta(server, "2"), "has a capacity of 20 keys");
  // No replay would keep the old rows for a save.
  const HeldWrites held;
  CHECK(tbe::begin_save(trainer, "model", roomy({1})).done());
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
}

TEST_CASE_METHOD(ScratchFolder, "a keyed and cached table is saved without a flush, and loaded under its cache") {
  std::vector<tbe::Table> tables = keyed::layout_of(20).tables();
  tables[0].placement = tbe::Placement::cached;
  tables[0].cache_rows = 9;
  const tbe::Layout cached(tables);
  keyed::Trainer<> plain(keyed::layout_of(20), {}, tracking());
  keyed::Trainer<> trainer(cached, {}, tracking());
  keyed::Server<> server(cached, {RowFormat::fp32});
  const auto run = [](keyed::Trainer<>& bags, const std::string& name) {
    keyed::train(bags, 0, 5);
    tbe::save_delta(bags, name + ".1");
    keyed::train(bags, 5, 3);
    tbe::save(bags, name);
    keyed::train(bags, 100, 3);
    keyed::Trainer<tbe::Cpu> on_cpu(bags.layout(), {}, tracking());
    tbe::load(on_cpu, name);
    tbe::save(on_cpu, name + ".cpu");
    tbe::load(bags, name + ".cpu");
    keyed::train(bags, 8, 3);
    tbe::save_delta(bags, name + ".2");
  };
  run(plain, "plain");
  run(trainer, "cached");
  for (const std::string suffix : {"", ".cpu", ".1", ".2"})
    CHECK(read_file("cached" + suffix) == read_file("plain" + suffix));
  tbe::load_delta(server, "cached.1");
  const Ints keys = held_by(server);
  tbe::check(finished(server, server.try_warm(RowList<std::int64_t>(Ints(keys.size()), keys).ids())));
  tbe::load_delta(server, "cached.2");
  CHECK(looked_up(server, singles(keys)) == looked_up(plain, singles(keys)));
  CHECK(rows_by_key(server) == rows_by_key(plain));
}

}  // namespace test
