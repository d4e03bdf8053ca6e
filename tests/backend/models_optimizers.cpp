// The models that differ in their optimizer. They share one forward kernel, so they share a file.
#include "typed_model.hpp"

namespace test {
namespace {

const Compiled<TrainedBy<tbe::RowwiseAdagrad>> rowwise_adagrad(trained_by("rowwise_adagrad"));

}  // namespace
}  // namespace test
