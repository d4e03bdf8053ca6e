// The trainer. It takes some steps, publishes a delta, and now and then saves a checkpoint while it goes on.
#pragma once

#include <array>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <future>
#include <tbe/io/delta.hpp>
#include <thread>

#include "common/loader.hpp"
#include "serving/folder.hpp"
#include "serving/model.hpp"

namespace example {

struct TrainerSettings {
  std::size_t steps = 20;  ///< In each version.
  std::uint32_t save_every = 50;
  std::int64_t capacity = 1024;
  float lr = 0.1F;
  int pause_ms = 20;
};

class Trainer {
 public:
  Trainer(const Folder& folder, const Data& data, const TrainerSettings& settings)
      : folder_(folder), data_(data), settings_(settings), tables_(make_tables()), model_(tables_.layout()) {
    dense_.fill(1);
    dense_[0] = data.mean;
    if (std::filesystem::exists(folder.training())) resume();
    tables_.set_learning_rate(settings.lr);
    // A killed run may have published past its checkpoint. Those versions are about to be made again.
    for (const auto& [number, path] : folder.deltas())
      if (number > version()) std::filesystem::remove(path);
  }

  void run(std::uint32_t last_version) {
    save();  // Servers need a checkpoint to start from, and a killed run may not have quantized its last.
    while (version() < last_version) {
      std::this_thread::sleep_for(std::chrono::milliseconds(settings_.pause_ms));
      grow_full_tables();
      train();
      publish();
      if (version() % settings_.save_every == 0 || version() == last_version) save();
    }
    saving_.get();
    std::printf("finished at version %u (%016" PRIx64 ") after %zu ratings\n", version(), tables_.version(), position_);
  }

 private:
  static constexpr std::size_t batch_size = 256;
  static constexpr std::size_t in_flight = 3;
  static constexpr float max_norm = 30;
  static constexpr float dense_lr = 0.0002F;

  std::uint32_t version() const { return number_of(tables_.version()); }

  /// The log is the training part, over and over.
  const Sample& sample_at(std::size_t position) const { return data_.training[position % data_.training.size()]; }

  Trained make_tables() const {
    tbe::RowwiseAdagrad adagrad;
    adagrad.eps = 1;  // With the usual tiny eps, a key's first rating would move its row by a full step.
    tbe::TrainingOptions options;
    options.track_changes = true;
    // The checkpoint knows how far the tables have grown.
    const bool resumes = std::filesystem::exists(folder_.training());
    return {resumes ? tbe::inspect(folder_.training()).layout : make_layout(settings_.capacity), adagrad, options};
  }

  void resume() {
    std::string digest;
    tbe::LoadOptions options;
    options.tensors = {{"dense", dense_}, {"position", tbe::Span(&position_, 1)}};
    options.strings = {{"ratings", &digest}};
    tbe::load(tables_, folder_.training(), options);
    if (digest != data_.digest) throw std::runtime_error(folder_.training() + " was trained on other ratings");
    std::printf("resumed at version %u after %zu ratings\n", version(), position_);
  }

  /// A table that fills up before the next call evicts the keys that it used least recently.
  void grow_full_tables() {
    for (int table = 0; table < tables_.layout().table_count(); ++table) {
      const std::int64_t rows = tables_.layout().table(table).rows;
      if (tables_.key_counts(table).held <= rows * 3 / 4) continue;
      tables_.grow(table, 2 * rows);
      std::printf("grew \"%s\" to %" PRId64 " rows\n", tables_.layout().table(table).name.c_str(), 2 * rows);
    }
  }

  /// The loader ends with the version's last batch. So no prefetch runs beside `grow`, and a file's contents do not
  /// depend on which thread was faster.
  void train() {
    tbe::BatchBuilder<std::int64_t> builder(tables_.layout());
    Loader loader(settings_.steps, in_flight, [&](std::size_t batch) {
      builder.clear();
      for (std::size_t i = 0; i < batch_size; ++i) model_.add(sample_at(position_ + batch * batch_size + i), builder);
      tables_.prefetch(builder.batch(), plans_[batch % in_flight], tbe::Cpu(1));  // It gives new keys their rows.
    });
    for (std::size_t batch = 0; batch < settings_.steps; ++batch) {
      loader.wait_for(batch);
      step(plans_[batch % in_flight], position_ + batch * batch_size);
      loader.release();
    }
    for (tbe::PlanBuffer& plan : plans_) plan.clear();  // A plan pins its rows, and a checkpoint would record that.
    position_ += settings_.steps * batch_size;
  }

  void step(const tbe::PlanBuffer& plan, std::size_t first) {
    tables_.forward(plan, pooled_);
    Dense dense_gradient{};
    for (std::size_t i = 0; i < batch_size; ++i) {
      const std::size_t row = i * model_.width();
      model_.differentiate(&pooled_[row], dense_, sample_at(first + i).stars, &gradient_[row], dense_gradient);
    }
    tables_.sparse_backward(plan, gradient_, sparse_);

    // One norm covers the rows and the dense weights, so both are scaled by the same factor.
    float dense_squares = 0;
    for (const float slope : dense_gradient) dense_squares += slope * slope;
    float factor = 1;
    tables_.clip_by_norm(sparse_, tbe::NormClip{max_norm, &dense_squares, &factor});
    tables_.apply(sparse_);
    if (std::isnan(factor)) return;  // The norm was not finite, so `apply` has skipped the step too.
    for (std::size_t d = 0; d < dim; ++d) dense_[d] -= dense_lr * factor * dense_gradient[d];
  }

  void publish() {
    tbe::DeltaOptions options;
    options.formats = served_formats();
    options.tensors = {{"dense", dense_}};
    tbe::save_delta(tables_, folder_.delta(version() + 1), options);
  }

  /// One file holds the tables, the dense weights and the place in the log, so that they always agree.
  void save() {
    if (saving_.valid()) saving_.get();  // It throws if the last save failed.
    tbe::SaveOptions options;
    options.tensors = {{"dense", dense_}, {"position", tbe::Span(&position_, 1)}};
    options.strings = {{"ratings", data_.digest}};
    saving_ = std::async(std::launch::async, [this, pending = tbe::begin_save(tables_, folder_.training(), options)] {
      pending.wait();
      quantize_checkpoint();
    });
  }

  /// It runs beside the training, so it reads the file and not the tables.
  void quantize_checkpoint() const {
    Served served(tbe::inspect(folder_.training()).layout, served_formats(), tbe::Cpu(1));
    Dense dense{};
    tbe::LoadOptions loading;
    tbe::SaveOptions saving;
    loading.tensors = saving.tensors = {{"dense", dense}};
    tbe::load(served, folder_.training(), loading);
    tbe::save(served, folder_.quantized(), saving);

    // A server that still needs an older delta opens this checkpoint instead.
    const std::uint32_t saved = number_of(served.version());
    for (const auto& [number, path] : folder_.deltas())
      if (number + settings_.save_every <= saved) std::filesystem::remove(path);
    std::printf("saved version %u\n", saved);
  }

  const Folder& folder_;
  const Data& data_;
  TrainerSettings settings_;
  Trained tables_;
  Model model_;
  Dense dense_{};
  std::size_t position_ = 0;
  std::array<tbe::PlanBuffer, in_flight> plans_;
  std::vector<float> pooled_ = std::vector<float>(batch_size * model_.width());
  std::vector<float> gradient_ = pooled_;
  tbe::GradientBuffer sparse_;
  std::future<void> saving_;  // It is last, so that it is waited for before the tables are destroyed.
};

}  // namespace example
