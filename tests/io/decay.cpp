// Global decay that is still owed, in checkpoints, deltas and servers.
#include "keyed.hpp"

namespace test::decay {

using Decaying = tbe::EmbeddingBags<std::int64_t, float, tbe::GlobalDecayAdagrad>;

/// Each step halves every row that has stepped.
Decaying halving(const tbe::TrainingOptions& options = {}) {
  tbe::GlobalDecayAdagrad optimizer;
  optimizer.lr = 0.5F;
  optimizer.weight_decay = 1;
  return {tbe::Layout({{"t", 3, 1}}), optimizer, options};
}

template <class Bags>
void check_lookups(const Bags& bags, const Doubles& expected) {
  require_close(looked_up(bags, singles({0, 1, 2})), expected, 2e-6);
}

TEST_CASE_METHOD(ScratchFolder, "a server shows the decay that its trainer's rows owe") {
  Decaying trainer = halving(tracking());
  keyed::Server<> remote(trainer.layout(), {RowFormat::fp32});
  keyed::Server<> local(trainer.layout(), {RowFormat::fp32});
  trainer.write_rows(0, 0, Floats{64, 64, 64});
  for (const int id : {0, 1, 1}) require_ok(step_on(trainer, singles({id}), {0}));
  tbe::save(trainer, "model");
  tbe::load(remote, "model");
  check_lookups(remote, {8, 16, 64});

  Decaying fresh = halving();
  require_ok(step_on(fresh, singles({0, 1, 2})));
  tbe::LoadOptions weights_only;
  weights_only.weights_only = true;
  require_ok(step_on(fresh, singles({1})));
  tbe::load(fresh, "model", weights_only);
  check_lookups(fresh, {8, 16, 64});

  for (const Doubles& expected : {Doubles{6, 12, 64}, Doubles{4.5, 9, 64}}) {
    trainer.set_learning_rate(0.25F);
    require_ok(step_on(trainer, singles({1}), {0}));
    tbe::save_delta(trainer, "delta");
    tbe::load_delta(remote, "delta");
    tbe::publish(trainer, local);
    check_lookups(remote, expected);
    check_lookups(local, expected);
  }
  trainer.set_learning_rate(0);
  tbe::save(trainer, "model");
  tbe::load(fresh, "model");
  check_lookups(fresh, {4.5, 9, 64});
}

TEST_CASE("the operations show the decay that rows owe, and a row that starts afresh owes none") {
  namespace ops = tbe::ops;
  Decaying trainer = halving();
  trainer.write_rows(0, 0, Floats{64, 64, 64});
  for (const int id : {0, 1, 1}) require_ok(step_on(trainer, singles({id}), {0}));
  const KeyedBatch input(singles({0, 1, 2}));
  const tbe::Cpu cpu;
  Floats output(3);
  Floats shares(3);
  require_ok(ops::decayed_forward<tbe::Sum>(trainer.tables(), input.batch, output, trainer.optimizer(), shares, cpu));
  require_close(output, Doubles{8, 16, 64}, 2e-6);
  const Floats gradient{1, 2, 3};
  require_ok(ops::decayed_weight_gradient<tbe::Sum>(trainer.tables(), input.batch, gradient, output,
                                                    trainer.optimizer(), cpu));
  require_close(output, Doubles{8, 32, 192}, 2e-6);

  const RowList<std::int64_t> first({0}, {0});
  std::vector<std::byte> scratch(ops::initialize_bytes(trainer.tables(), first.ids()));
  require_ok(ops::initialize_rows(trainer.tables(), first.ids(), tbe::Uniform{5, 5}, 0, scratch, cpu));
  check_lookups(trainer, {5, 16, 64});
}

TEST_CASE("the decay in a checkpoint of each format version is served, and goes on") {
  // The marks of the late one have passed 2^24.
  const std::string name = GENERATE("2/decay", "2/decay_late", "3/decay");
  const std::string path = TBE_TEST_IO "/version_" + name + ".safetensors";
  Decaying trainer = halving();
  keyed::Server<> server(trainer.layout(), {RowFormat::fp32});
  tbe::load(server, path);
  check_lookups(server, {4, 8, 64});
  tbe::load(trainer, path);
  trainer.set_learning_rate(0.25F);
  check_lookups(trainer, {4, 8, 64});
  if (name == "2/decay_late") trainer.set_learning_rate(0.5F);
  for (int step = 0; step < 2; ++step) require_ok(step_on(trainer, singles({2}), {0}));
  check_lookups(trainer, name == "2/decay_late" ? Doubles{1, 2, 16} : Doubles{2.25, 4.5, 36});
}

}  // namespace test::decay
