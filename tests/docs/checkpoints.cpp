#include <cstdio>

#include "context.hpp"

namespace docs::checkpoints {

TEST_CASE_METHOD(Example32, "checkpoints.md: saving and loading") {
  auto bags = after_a_step();
#include "docs/checkpoints/checkpoints-and-deltas.inc"
  CHECK(gives(bags, -1));
}

TEST_CASE_METHOD(Example32, "checkpoints.md: your own tensors and strings") {
  auto bags = after_a_step();
  const std::string path = "own.safetensors";
  Floats dense(256 * 64);
  std::string position;
#include "docs/checkpoints/your-own-tensors-and-strings.inc"
  CHECK(position == saving.strings["position"]);
}

TEST_CASE_METHOD(Example32, "checkpoints.md: saving while training goes on") {
  std::remove("model.safetensors");  // Another block writes the same rows to that file.
  auto trainer = after_a_step();
  float steps = 1;
  const auto train_one_step = [&] {
    trainer.backward(batch, grad);
    steps += 1;
  };
#include "docs/checkpoints/saving-while-training-goes-on.inc"
  CHECK(gives(trainer, -steps));
  tbe::load(trainer, "model.safetensors");
  CHECK(gives(trainer, -1));
  CHECK(trainer.step_record().step == 1);
}

TEST_CASE_METHOD(Example32, "checkpoints.md: an owner from a file alone") {
  const std::string path = "alone.safetensors";
  tbe::save(after_a_step(), path);
  Floats matrix(6, 0.5F);
  tbe::SaveOptions bert;
  bert.tensors["embeddings.word_embeddings.weight"] = tbe::TensorView(matrix, {3, 2});
  tbe::save(after_a_step(), "bert.safetensors", bert);
#include "docs/checkpoints/loading.inc"
  CHECK(gives(quantized, -1));
  CHECK(words.memory(0).weights.row(2)[1] == 0.5F);
}

struct Momentum {
  float lr = 1;
  float momentum = 0.9F;
#include "docs/checkpoints/loading-2.inc"
  template <class Row>
  void operator()(const tbe::Step& /*step*/, Row& /*weights*/, Row& /*gradient*/) const {}
};

TEST_CASE_METHOD(Example32, "checkpoints.md: an optimizer's settings") {
  tbe::save(Bags<std::int32_t, Momentum>(layout), "momentum.safetensors");
  Bags<std::int32_t, Momentum> other(layout, Momentum{1, 0.5F});
  CHECK_THROWS_WITH(tbe::load(other, "momentum.safetensors"), ContainsSubstring("0.9"));
}

/// The owner of a range of quarters of both tables, whose rows are all `value`.
Bags<std::int32_t> quarters(int first, int count, float value) {
  std::vector<tbe::Table> tables{{"user", 250 * count, 4}, {"item", 1250 * count, 8}};
  for (tbe::Table& table : tables) {
    table.id = table.dim;
    table.first_row = table.rows / count * first;
  }
  Bags<std::int32_t> bags{tbe::Layout(tables)};
  bags.initialize(tbe::Uniform{value, value});
  return bags;
}

TEST_CASE("checkpoints.md: shards") {
  tbe::SaveOptions second_half;
  second_half.total_rows = {1000, 5000};
  tbe::save(quarters(2, 2, 2), "rank1.safetensors", second_half);
  const auto shard = quarters(0, 2, 1);
  auto other_shard = quarters(1, 2, 0);
#include "docs/checkpoints/shards.inc"
  CHECK(other_shard.memory(0).weights.row(249)[0] == 1);
  CHECK(other_shard.memory(0).weights.row(250)[0] == 2);
}

TEST_CASE_METHOD(Example32, "checkpoints.md: deltas") {
  Bags<std::int32_t> bags = after_a_step();
  tbe::save(bags, "base.safetensors");
  tbe::QuantizedBags<std::int32_t> quantized(layout, int8_and_int4);
  tbe::load(quantized, "base.safetensors");
  bags.mark_published();
  bags.backward(batch, grad);
  {
#include "docs/checkpoints/deltas.inc"
  } CHECK(gives(quantized, -2));

  const std::string path = "delta-2.safetensors";
  bags.backward(batch, grad);
  tbe::DeltaOptions same_formats;
  same_formats.formats = int8_and_int4;
  tbe::save_delta(bags, path, same_formats);
  tbe::FairSharedMutex mutex;
#include "docs/checkpoints/applying-a-delta-between-lookups.inc"
  CHECK(gives(quantized, -3));
}

}  // namespace docs::checkpoints
