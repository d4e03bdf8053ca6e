// The model made of a user's own policies.
#include "../../examples/extension.hpp"
#include "typed_model.hpp"

namespace test {
namespace {

struct Extended : Defaults {
  using Optimizer = example::CowClip;
  using Pooling = example::SqrtN;
  using Device = TunedDevice<example::Width16>;
};

const Compiled<Extended> extended(trained_by("cowclip").with(&Spec::pooling, "sqrtn").with(&Spec::tuning, "width16"));

}  // namespace
}  // namespace test
