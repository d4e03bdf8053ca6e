#include "common/progress.hpp"

#include <unistd.h>

#include <cstdio>
#include <string>

namespace example {

Progress::Progress(std::size_t total_samples) : total_(total_samples), on_terminal_(isatty(STDERR_FILENO) != 0) {
  std::fflush(stdout);  // So that a pipe shows what was printed before the wait.
}

void Progress::advance(std::size_t samples) {
  constexpr int width = 30;
  constexpr double seconds_between_draws = 0.1;
  done_ += samples;
  if (!on_terminal_ || seconds() < next_draw_) return;
  next_draw_ = seconds() + seconds_between_draws;
  const std::string bar(width * done_ / total_, '#');
  std::fprintf(stderr, "\r[%-*s] %3zu%% %9.0f samples/s", width, bar.c_str(), 100 * done_ / total_,
               static_cast<double>(done_) / seconds());
}

void Progress::finish() const {
  if (on_terminal_) std::fputs("\r\033[K", stderr);
  const double elapsed = seconds();
  std::printf("trained on %zu samples in %.2f s: %.0f samples/s\n", done_, elapsed,
              static_cast<double>(done_) / elapsed);
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace example
