// The models that differ in their optimizer. They share one forward kernel, so they share a file.
#include "typed_model.hpp"

namespace test {
namespace {

const Compiled<TrainedBy<tbe::Adagrad>> adagrad(trained_by("adagrad"));
const Compiled<TrainedBy<tbe::Adam>> adam(trained_by("adam"));
const Compiled<TrainedBy<tbe::PartialRowwiseAdam>> partial_rowwise_adam(trained_by("partial_rowwise_adam"));
const Compiled<TrainedBy<tbe::Lamb>> lamb(trained_by("lamb"));
const Compiled<TrainedBy<tbe::PartialRowwiseLamb>> partial_rowwise_lamb(trained_by("partial_rowwise_lamb"));
const Compiled<TrainedBy<tbe::LarsSgd>> lars_sgd(trained_by("lars_sgd"));
const Compiled<TrainedBy<tbe::RowwiseRmspropAr>> rowwise_rmsprop_ar(trained_by("rowwise_rmsprop_ar"));
const Compiled<TrainedBy<tbe::Ftrl>> ftrl(trained_by("ftrl"));
const Compiled<TrainedBy<tbe::CounterAdagrad>> counter_adagrad(trained_by("counter_adagrad"));
const Compiled<TrainedBy<tbe::CowClipAdagrad>> cowclip_adagrad(trained_by("cowclip_adagrad"));
const Compiled<TrainedBy<tbe::GlobalDecayAdagrad>> global_decay_adagrad(trained_by("global_decay_adagrad"));

}  // namespace
}  // namespace test
