// The server. Any number of threads ask it for predictions, while one thread keeps it up to date.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <tbe/io/open.hpp>

#include "serving/folder.hpp"
#include "serving/model.hpp"

namespace example {

class Server {
 public:
  explicit Server(const Folder& folder)
      : folder_(folder),
        checkpoint_(tbe::inspect(folder.quantized()).version),
        live_(open()),
        layout_(live_->tables.layout()),
        model_(layout_) {}

  /// The memory that one thread uses again in each request.
  struct Scratch {
    tbe::BatchBuilder<std::int64_t> builder;
    std::vector<float> pooled{};
  };
  Scratch make_scratch() const { return {tbe::BatchBuilder<std::int64_t>(layout_)}; }

  /// Sets the stars of each sample. Any thread may call it.
  void predict(tbe::Span<Sample> request, Scratch& scratch) const {
    scratch.builder.clear();
    for (const Sample& sample : request) model_.add(sample, scratch.builder);
    const tbe::Batch<std::int64_t> batch = scratch.builder.batch();
    scratch.pooled.resize(request.size() * model_.width());

    const std::shared_lock lock(mutex_);
    live_->tables.forward(batch, scratch.pooled);
    for (std::size_t i = 0; i < request.size(); ++i)
      request[i].stars = model_.predict(&scratch.pooled[i * model_.width()], live_->dense);
  }

  // The rest is for one thread. That is the only one that writes, so it reads without the lock.

  /// Takes a new checkpoint or the next delta, and returns false if there is neither. After a bad file the server goes
  /// on with what it has.
  bool update() {
    // Deltas keep their rows in memory beside the file, and a new checkpoint gives that memory back.
    if (tbe::FileInfo file; tbe::try_inspect(folder_.quantized(), file).ok() && file.version != checkpoint_) {
      checkpoint_ = file.version;
      refused_ = 0;
      reopen();
      return true;
    }
    const std::uint32_t next = number_of(version()) + 1;
    if (next == refused_ || !std::filesystem::exists(folder_.delta(next))) return false;
    try {
      follow(folder_.delta(next));
    } catch (const tbe::Error& error) {
      // If the trainer has gone back, its checkpoint leads to this delta. If the delta is damaged, the next one helps.
      std::printf("refused delta %u: %s\n", next, error.what());
      refused_ = next;
      reopen();
    }
    return true;
  }

  std::uint64_t version() const { return live_->tables.version(); }

  /// The lookups so far of keys that the tables lacked.
  std::int64_t absent_keys() const { return absent_before_ + live_->absent_keys(); }

 private:
  struct Weights {
    Served tables;
    Dense dense;

    tbe::LoadOptions with_dense() {
      tbe::LoadOptions options;
      options.tensors = {{"dense", dense}};
      return options;
    }
    std::int64_t absent_keys() const { return tables.key_counts(0).absent + tables.key_counts(1).absent; }
  };

  /// Requests wait only for one slice. The dense weights change with the last.
  void follow(const std::string& path) {
    tbe::PreparedDelta delta;
    tbe::prepare_delta(live_->tables, path, delta, live_->with_dense());
    while (!delta.done()) {
      const std::unique_lock lock(mutex_);
      tbe::commit_delta(live_->tables, delta, /*rows=*/256);
    }
  }

  /// A checkpoint is older than the newest delta, so it catches up before any request sees it.
  std::unique_ptr<Weights> open() const {
    Dense dense{};
    tbe::OpenOptions options;
    options.tensors = {{"dense", dense}};
    auto tables = tbe::open<Served>(folder_.quantized(), options, tbe::Cpu(1));  // A request stays on its own thread.
    auto weights = std::make_unique<Weights>(Weights{std::move(tables), dense});

    const std::uint32_t opened = number_of(weights->tables.version());
    std::uint32_t reached = opened;
    while (tbe::try_load_delta(weights->tables, folder_.delta(reached + 1), weights->with_dense()).ok()) ++reached;
    std::printf("opened version %u, and caught up to %u\n", opened, reached);
    return weights;
  }

  void reopen() {
    try {
      std::unique_ptr<Weights> other = open();
      const std::unique_lock lock(mutex_);  // It is released before the old weights are freed.
      absent_before_ += live_->absent_keys();
      live_.swap(other);
    } catch (const tbe::Error& error) {
      std::printf("refused the checkpoint: %s\n", error.what());
    }
  }

  const Folder& folder_;
  std::uint64_t checkpoint_;   // The version of the last checkpoint that was tried.
  std::uint32_t refused_ = 0;  // The number of a delta that is not worth trying again.
  std::int64_t absent_before_ = 0;
  mutable tbe::FairSharedMutex mutex_;
  std::unique_ptr<Weights> live_;
  tbe::Layout layout_;
  Model model_;
};

}  // namespace example
