#include <unistd.h>

#include <filesystem>
#include <tbe/io/delta.hpp>

#include "cpu_device.hpp"
#include "feature_trainers.hpp"
#include "keyed_trainer.hpp"

namespace {

/// Its forward saves the delta of the backward before it, to a temporary file.
template <class Base>
class Publishing final : public Base {
 public:
  using Base::Base;
  ~Publishing() override { std::remove(path_.c_str()); }

  void forward(int /*batch*/) override { tbe::save_delta(this->bags_, path_); }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / ("tbe_delta_" + std::to_string(getpid()));
};

}  // namespace

std::unique_ptr<bench::Trainer> bench::make_trainer(const Setup& setup) {
  using std::int64_t, tbe::Cpu, tbe::RowwiseAdagrad;
  const Cpu cpu = cpu_for(setup);
  if (setup.has("gather")) {
    if (setup.keyed()) return std::make_unique<Gathering<KeyedTrainer<Cpu>, Cpu>>(setup, cpu);
    return std::make_unique<Gathering<PlainTrainer<Cpu>, Cpu>>(setup, cpu);
  }
  if (setup.has("delta")) {
    if (setup.keyed()) return std::make_unique<Publishing<KeyedTrainer<Cpu>>>(setup, cpu);
    return std::make_unique<Publishing<PlainTrainer<Cpu>>>(setup, cpu);
  }
  if (setup.keyed() && setup.has("clipped"))
    return std::make_unique<ClippingTrainer<Cpu, KeyedTrainer<Cpu>>>(setup, cpu);
  if (setup.keyed()) return std::make_unique<KeyedTrainer<Cpu>>(setup, cpu);
  if (setup.has("ops")) return std::make_unique<OpsTrainer<Cpu>>(setup, cpu);
  if (setup.has("clipped")) return std::make_unique<ClippingTrainer<Cpu>>(setup, cpu);
  if (setup.has("micro_batches")) return std::make_unique<AccumulatingTrainer<Cpu>>(setup, cpu);
  if (setup.has("loss_scaling")) return std::make_unique<LossScalingTrainer<Cpu>>(setup, cpu);
  if (setup.has("weighted")) return std::make_unique<WeightedTrainer<Cpu>>(setup, cpu);
  if (setup.has("mean"))
    return std::make_unique<TypedTrainer<int64_t, float, float, RowwiseAdagrad, Cpu, tbe::Mean>>(setup, cpu);
  if (setup.has("bf16"))
    return std::make_unique<TypedTrainer<int64_t, tbe::BFloat16, float, RowwiseAdagrad, Cpu>>(setup, cpu);
  return make_trainer_on(setup, cpu);
}
