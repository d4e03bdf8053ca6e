// Cutting samples into batches.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tbe/core/span.hpp>

namespace example {

/// Calls `visit` with one batch after another. The last may be short.
template <class Sample, class Visit>
void for_each_batch(tbe::Span<Sample> samples, std::size_t batch_size, Visit visit) {
  for (std::size_t first = 0; first < samples.size(); first += batch_size) {
    visit(tbe::Span<Sample>(samples.data() + first, std::min(batch_size, samples.size() - first)));
  }
}

}  // namespace example
