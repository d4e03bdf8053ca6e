// Compiles as it stands. Each macro brings in one mistake.
#include <cstdint>
#include <string>
#include <tbe/tbe.hpp>
#include <vector>

struct Optimizer {
#ifndef NO_RATE
  float lr = 0.1F;
#endif
#ifdef NOT_TRIVIALLY_COPYABLE
  std::string name;
#endif

#ifdef STATE_IS_NO_LIST
  auto state() const { return tbe::PerRow{"count"}; }
#elif defined(NO_STATE_PARAMETER)
  auto state() const { return tbe::State{tbe::PerRow{"count"}, tbe::PerWeight{"velocity"}}; }
#else
  auto state() const { return tbe::State{tbe::PerRow{"count"}}; }
#endif

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient, float& count) const {
    count += 1;
    tbe::for_each([&](auto& w, auto g) { w -= step.lr / count * g; }, weights, gradient);
  }
};

struct Pooling {
#ifndef NO_SCALE
  TBE_HOST_DEVICE static float scale(int length) { return static_cast<float>(length); }
#endif
};

struct Tuning : tbe::CpuTuning {
#ifdef ZERO_WIDTH
  using widths = tbe::Widths<16, 0>;
#endif
#ifdef NEGATIVE_PREFETCH
  static constexpr int prefetch_bytes = -1;
#endif
};

#ifdef UNSIGNED_INDICES
using index_t = std::uint32_t;
#else
using index_t = std::int32_t;
#endif

void step(const std::vector<index_t>& indices, [[maybe_unused]] const std::vector<std::int64_t>& offsets) {
  tbe::EmbeddingBags<index_t, float, Optimizer, Pooling, tbe::BasicCpu<Tuning>> bags(tbe::Layout({{"table", 4, 2}}));
#if defined(TEMPORARY_INDICES)
  const tbe::Batch<index_t> batch{std::vector<index_t>(indices), offsets};
#elif defined(LITERAL_OFFSETS)
  const tbe::Batch<index_t> batch{indices, {0, 3}};
#else
  const tbe::Batch<index_t> batch{indices, offsets};
#endif

#if defined(TEMPORARY_OUTPUT)
  bags.forward(batch, std::vector<float>(2));
#elif defined(DOUBLE_OUTPUT)
  std::vector<double> output(2);
  bags.forward(batch, output);
#else
  static_cast<void>(bags.output_shape(batch));
#endif
}
