// The models that most of the suite uses. They share kernels, so they share a file.
#include "typed_model.hpp"

namespace test {
namespace {

struct WideIndices : Defaults {
  using index_t = std::int64_t;
};

const Compiled<Defaults> plain(Spec{});
const Compiled<PooledBy<tbe::Mean>> mean(pooled_by("mean"));
const Compiled<PooledBy<tbe::Sequence>> sequence(pooled_by("sequence"));
const Compiled<TrainedBy<tbe::RowwiseAdagrad>> rowwise_adagrad(trained_by("rowwise_adagrad"));
const Compiled<WideIndices> wide(Spec{}.with(&Spec::index, "int64"));

}  // namespace
}  // namespace test
