// The progress and speed of training.
#pragma once

#include <chrono>
#include <cstddef>

namespace example {

/// Times the work from its construction on, and draws a bar on standard error if that is a terminal.
class Progress {
 public:
  explicit Progress(std::size_t total_samples);

  void advance(std::size_t samples);
  /// Erases the bar, and prints the time and the samples a second on standard output.
  void finish() const;

 private:
  double seconds() const;

  std::size_t total_;
  std::size_t done_ = 0;
  bool on_terminal_;
  double next_draw_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace example
