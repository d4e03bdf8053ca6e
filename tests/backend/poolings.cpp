// The models whose features select among their rows, and what needs their types.
#include "../support/trial.hpp"
#include "typed_model.hpp"

namespace test::pooling_types {

struct PerFeatureModel : TrainedBy<tbe::RowwiseAdagrad> {
  using Pooling = Mixed;
};

/// Its backward pass is that of a model in models_16_bit.cpp.
struct MaxModel : Storing<ForeignBFloat16, ForeignHalf> {
  using index_t = std::int64_t;
  using Pooling = tbe::Max;
};

const Compiled<PerFeatureModel> per_feature(mixing({}));
const Compiled<MaxModel> maximum(
    stored_as("bf16").with(&Spec::values, "fp16").with(&Spec::index, "int64").with(&Spec::pooling, "max"));

template <class Pooling, class On = tbe::Meta>
using Owner = tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, Pooling, On>;

TEST_CASE("Meta gives this device's shapes, sizes and errors under a PerFeature") {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    Random random(seed);
    const tbe::Layout plain = layout_of({1 + random.below(100), 1 + random.below(9)}, 20, {0, 1, 0, 1});
    std::vector<Pooled> poolings = random.poolings(plain, 6);
    const bool refused = seed % 4 == 0;
    if (refused) poolings[2] = {"max", 0, false};
    Owner<Mixed, Device> real(mixed_layout(plain, poolings), {}, make_device());
    Owner<Mixed> meta(real.layout(), {}, Device::on_host ? tbe::Meta::like_cpu() : tbe::Meta::like_cuda());
    real.reserve({120, 5, 2});
    meta.reserve({120, 5, 2});
    const std::size_t reserved = real.workspace_bytes();
    REQUIRE(meta.workspace_bytes() == reserved);

    const MirroredBatch<std::int32_t> weighted(random.batch(plain, {2, 6, true, random.below(3)}));
    tbe::Batch<std::int32_t> unweighted = weighted.batch;
    unweighted.weights = {};
    REQUIRE(meta.output_shape(unweighted) == real.output_shape(unweighted));
    const Mirror<float> values(Floats(real.output_shape(unweighted).size()));
    const tbe::Span<float> nothing(static_cast<float*>(nullptr), values.span().size());
    const tbe::Status forward = real.try_forward(weighted.batch, values.span());
    REQUIRE(forward.ok() == !refused);
    REQUIRE(meta.try_forward(weighted.batch, nothing).message() == forward.message());
    REQUIRE(meta.try_backward(weighted.batch, nothing).message() ==
            real.try_backward(weighted.batch, values.span()).message());
    real.synchronize();
    REQUIRE(meta.workspace_bytes() == real.workspace_bytes());
    if (seed % 4 != 0 && unweighted.batch_sizes.sizes.empty()) REQUIRE(real.workspace_bytes() == reserved);
  }
}

TEST_CASE("the first type of a PerFeature is every feature's default") {
  const tbe::Layout layout = layout_of({4, 2}, 3);
  const std::int32_t offsets[] = {0, 1, 2};
  const float weights[] = {1, 1};
  const tbe::Batch<std::int32_t> batch{{offsets, 2}, tbe::Span(offsets, 3), {weights, 2}};
  tbe::Shape shape;

  Owner<tbe::PerFeature<tbe::Max, tbe::Sum>> maxima(layout);
  require_error(maxima.try_output_shape(batch, shape), tbe::Code::invalid_argument, {"feature 0", "Max", "weights"});
  maxima.set_pooling(0, tbe::Sum{});
  require_error(maxima.try_output_shape(batch, shape), tbe::Code::invalid_argument, {"feature 1", "Max", "weights"});

  Owner<tbe::PerFeature<tbe::Sequence>> sequences(layout);
  sequences.set_pooling(0, tbe::Sequence{5});
  require_error(sequences.try_output_shape(batch, shape), tbe::Code::invalid_argument, {"feature 1", "max_length"});
  sequences.set_pooling(1, tbe::Sequence{3});
  REQUIRE(sequences.output_shape(batch) == tbe::Shape{1, 5 * 4 + 3 * 2});
  REQUIRE(sequences.layout().column_of(1) == 20);
  REQUIRE(sequences.layout().columns_of(1) == 6);

  require_error(tbe::ops::output_shape<tbe::Sum>(maxima.layout(), batch, shape), tbe::Code::invalid_argument,
                {"feature 1", "not among these types"});
}

}  // namespace test::pooling_types
