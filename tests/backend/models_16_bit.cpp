// The models with 16-bit tables or values. Some use a framework's own types for them.
#include "typed_model.hpp"

namespace test {
namespace {

struct HalfAdam : Storing<tbe::Half> {
  using Optimizer = tbe::Adam;
};

struct HalfSequence : Storing<tbe::Half> {
  using Pooling = tbe::Sequence;
};

const Compiled<Storing<tbe::Half>> half(stored_as("fp16"));
const Compiled<HalfAdam> half_adam(stored_as("fp16").with(&Spec::optimizer, "adam"));
const Compiled<HalfSequence> half_sequence(stored_as("fp16").with(&Spec::pooling, "sequence"));
const Compiled<Storing<ForeignBFloat16, ForeignHalf>> mixed(stored_as("bf16").with(&Spec::values, "fp16"));
const Compiled<Storing<float, tbe::BFloat16>> narrow_values(Spec{}.with(&Spec::values, "bf16"));

}  // namespace
}  // namespace test
