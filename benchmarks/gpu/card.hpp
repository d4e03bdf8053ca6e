// The current GPU, and how work on it is timed. Each function throws if CUDA fails.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace bench {

/// FBGEMM pads quantized rows to a multiple of this many bytes on a GPU, so the benchmarks do too.
inline constexpr int gpu_row_alignment = 16;

/// Throws if the last launch or other CUDA call failed.
void check_last_call();

std::string card_name();
std::size_t free_bytes();

/// Bytes read plus bytes written, a second, in copies far larger than the card's cache.
double copy_rate();

/// Bytes a second, in large copies from pinned host memory to the card.
double bus_rate();

/// Of one call.
struct Timing {
  double device_us;
  double wall_us;
  /// The calls waited for the device, so `device_us` includes some of the host's time.
  bool host_waited;
};

/// Times `queue(batch)`, which queues work on the default stream, over `rounds` turns through all the batches.
///
/// The device is held back until a whole turn is queued, so its time is that of a host that keeps ahead of it.
Timing time_calls(const std::function<void(int)>& queue, int rounds);

}  // namespace bench
