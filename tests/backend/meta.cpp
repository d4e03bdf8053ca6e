// Meta agrees with the device under test: on sizes, and on every refusal.
#include "../support/trial.hpp"
#include "mirror.hpp"

namespace test {
namespace {

template <class On>
using OwnerOn = tbe::EmbeddingBags<std::int32_t, float, tbe::Sgd, tbe::Sum, On>;

tbe::Meta stand_in(int threads) { return Device::on_host ? tbe::Meta::like_cpu(threads) : tbe::Meta::like_cuda(); }

TEST_CASE("Meta gives this device's shapes, sizes and errors") {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    Random random(seed);
    const tbe::Layout layout = layout_of({1 + random.below(300), 1 + random.below(9)}, 1 + random.below(50), {0, 1, 0});
    const int threads = 1 + random.below(4);
    const Device device = make_device(Spec{}.with(&Spec::threads, threads).with(&Spec::own_threads, true));
    OwnerOn<Device> real(layout, {}, device);
    OwnerOn<tbe::Meta> meta(layout, {}, stand_in(threads));
    REQUIRE(meta.table_bytes() == real.table_bytes());

    const tbe::Capacity capacity{random.below(1 << 28), random.below(1 << 26), random.below(std::int64_t{1} << 34)};
    REQUIRE(tbe::ops::plan_bytes(layout, capacity, meta.device()) == tbe::ops::plan_bytes(layout, capacity, device));
    REQUIRE(tbe::ops::scratch_bytes(layout, capacity, meta.device()) ==
            tbe::ops::scratch_bytes(layout, capacity, device));
    REQUIRE(tbe::ops::plan_bytes(layout, capacity, tbe::Meta()) >= tbe::ops::plan_bytes(layout, capacity, device));
    REQUIRE(tbe::ops::scratch_bytes(layout, capacity, tbe::Meta()) >=
            tbe::ops::scratch_bytes(layout, capacity, make_device()));

    const tbe::BatchLimits largest(random.below(5000), random.below(100), 2);
    real.reserve(largest);
    meta.reserve(largest);
    REQUIRE(meta.workspace_bytes() == real.workspace_bytes());

    Input input = random.batch(layout, {5, 6, true, random.below(3)});
    const std::size_t mistake = seed % 5;
    if (mistake == 1) input.offsets.push_back(input.offsets.back());
    if (mistake == 2) input.weights.push_back(1);
    const MirroredBatch<std::int32_t> mirrored(input);
    tbe::Shape shape;
    tbe::Shape meta_shape;
    REQUIRE(meta.try_output_shape(mirrored.batch, meta_shape).message() ==
            real.try_output_shape(mirrored.batch, shape).message());
    REQUIRE(meta_shape == shape);
    const Mirror<float> values(Floats(shape.size() + (mistake == 3 ? 1 : 0)));
    const tbe::Span<float> nothing(static_cast<float*>(nullptr), values.span().size());
    const tbe::Status forward = real.try_forward(mirrored.batch, values.span());
    REQUIRE(forward.ok() == (mistake == 0 || mistake == 4));
    REQUIRE(meta.try_forward(mirrored.batch, nothing).message() == forward.message());
    REQUIRE(meta.try_backward(mirrored.batch, nothing).message() ==
            real.try_backward(mirrored.batch, values.span()).message());
    REQUIRE(meta.workspace_bytes() == real.workspace_bytes());
    real.synchronize();
  }
}

}  // namespace
}  // namespace test
