// The models that differ in how they look up. They share one backward kernel, so they share a file.
#include "typed_model.hpp"

namespace test {
namespace {

struct WideIndices : Defaults {
  using index_t = std::int64_t;
};

const Compiled<Defaults> plain(Spec{});
const Compiled<PooledBy<tbe::Mean>> mean(pooled_by("mean"));
const Compiled<PooledBy<tbe::Sequence>> sequence(pooled_by("sequence"));
const Compiled<WideIndices> wide(Spec{}.with(&Spec::index, "int64"));

}  // namespace
}  // namespace test
