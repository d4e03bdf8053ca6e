// A tuning of the backward kernels, or of admission, changes no bit and no size.
#include "../backend/mirror.hpp"
#include "../support/trial.hpp"

namespace test {
namespace {

/// Every choice differs from the default, and the wide form takes all but the narrowest tables.
struct OtherChoices : tbe::CudaTuning {
  static constexpr int block_threads = 96;
  struct Grid {
    static constexpr int resident_warps = 2;
    static constexpr int waves = 1;
  };
  struct Plan : tbe::CudaTuning::Plan {
    static constexpr int items_per_warp = 33;
    static constexpr int small_batch = 0;
  };
  struct Admission {
    static constexpr int small_batch = 0;
    static constexpr int keys_per_block = 1;
  };
  struct Pieces : tbe::CudaTuning::Pieces {
    static constexpr int terms_in_flight = 3;
  };
  struct Reduce : tbe::CudaTuning::Reduce {
    static constexpr int max_dim = 20;
    static constexpr int terms_in_flight = 1;
    static constexpr int min_rows_per_group = 1;
  };
  struct WideReduce : tbe::CudaTuning::WideReduce {
    static constexpr int block_threads = 64;
    static constexpr int columns_per_lane = 8;
    static constexpr int terms_in_flight = 1;
    static constexpr int min_warps = 0;
  };
};

struct TunedStep {
  Floats contents;
  std::size_t workspace_bytes;
};

template <class Tuning>
TunedStep tuned_step(const tbe::Layout& layout, const Input& input) {
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::BasicCuda<Tuning>> bags(layout);
  const MirroredBatch<std::int32_t> mirrored(input);
  const Mirror<float> gradient(Random().rough_values(bags.output_shape(mirrored.batch).size()));
  bags.backward(mirrored.batch, gradient.span());
  bags.synchronize();
  TunedStep step{{}, bags.workspace_bytes()};
  for (int table = 0; table < layout.table_count(); ++table) {
    const tbe::TableMemory<float>& memory = bags.memory(table);
    for (const Floats& part :
         {to_host<float>({memory.weights.data, memory.weights.shape().size()}), to_host<float>(memory.state[0])})
      step.contents.insert(step.contents.end(), part.begin(), part.end());
  }
  return step;
}

TEST_CASE("a tuning changes neither the bits of a step nor its workspace") {
  const bool hot = GENERATE(false, true);
  const tbe::Layout layout =
      hot ? layout_of({5, 40}, 9, {0, 1, 0}) : layout_of({3, 20, 21, 64, 100, 128, 200, 384, 512, 1000, 1100}, 12);
  const Input input = Random().batch(layout, {hot ? 300 : 8, hot ? 12 : 5, true});
  const TunedStep plain = tuned_step<tbe::CudaTuning>(layout, input);
  const TunedStep tuned = tuned_step<OtherChoices>(layout, input);
  REQUIRE(plain.contents != Floats(plain.contents.size()));
  require_same_bits(tuned.contents, plain.contents);
  REQUIRE(tuned.workspace_bytes == plain.workspace_bytes);
}

template <class Tuning>
Ints tuned_keys() {
  std::vector<tbe::Table> tables{{"waits", 40, 1}, {"expires", 90, 1}};
  for (tbe::Table& table : tables) table.keys = tbe::Keys{};
  tables[0].keys->admit_after = 2;
  tables[0].keys->pending = 30;
  tables[1].keys->evict_after = 2;
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::BasicCuda<Tuning>> bags{
      tbe::Layout(tables)};
  Random random;
  tbe::PlanBuffer plans[2];
  Ints states;
  for (int step = 0; step < 6; ++step) {
    const MirroredBatch<std::int32_t> input(random.batch(layout_of({1, 1}, 200), {30, 6}));
    bags.prefetch(input.batch, plans[step % 2]);
    for (const int table : {0, 1})
      for (const std::int64_t word : bags.key_state(table)) states.push_back(word);
  }
  REQUIRE((bags.key_counts(0).evicted > 0 && bags.key_counts(1).evicted > 0));
  return states;
}

TEST_CASE("a tuning changes no key's row") { REQUIRE(tuned_keys<OtherChoices>() == tuned_keys<tbe::CudaTuning>()); }

}  // namespace
}  // namespace test
