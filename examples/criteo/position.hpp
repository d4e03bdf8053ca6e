// The place in an epoch, which a checkpoint keeps beside the tables.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "common/numbers.hpp"
#include "criteo/embeddings.hpp"

namespace example {

class Position {
 public:
  Position(std::size_t epoch_size, const StepSettings& steps)
      : epoch_size_(epoch_size),
        batches_(std::to_string(epoch_size) + " samples with --batch-size " + std::to_string(steps.batch_size) +
                 " --in-flight " + std::to_string(steps.in_flight)) {}

  /// The samples of this epoch that have been trained on. It is 0 again once all have.
  std::size_t done() const { return done_; }
  void advance(std::size_t samples) { done_ = (done_ + samples) % epoch_size_; }

  /// For a checkpoint in the middle of an epoch.
  Notes notes() const { return {{"samples_done", std::to_string(done_)}, {"batches", batches_}}; }

  /// The tables have counted the batches that were in flight, so the run must go on with those very batches.
  void resume(const std::string& path) {
    Notes saved = read_notes(path);
    if (saved.count("samples_done") == 0) return;
    if (saved["batches"] != batches_) {
      throw std::runtime_error(path + " was saved in the middle of " + saved["batches"] + ", so it cannot resume on " +
                               batches_);
    }
    done_ = parse_number<std::size_t>(saved["samples_done"]).value_or(epoch_size_);
    if (done_ >= epoch_size_) throw std::runtime_error(path + ": its samples_done is no place in the log");
  }

 private:
  std::size_t epoch_size_;
  std::string batches_;
  std::size_t done_ = 0;
};

}  // namespace example
