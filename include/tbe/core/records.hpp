// The two records that live on the device: what changes from step to step, and what went wrong.
#pragma once

#include <cstdint>

#include "config.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// What an update reads when it runs, rather than when it is queued.
struct StepRecord {
  std::int64_t step = 0;  ///< Updates made so far. Only an update advances it.
  std::uint64_t seed = 0;
  float lr = 0;
};

/// Ids dropped under `Bounds::skip`. A training step sees each id twice, so the passes count apart.
struct SkippedIds {
  std::uint64_t forward = 0;
  std::uint64_t backward = 0;
};

struct FaultRecord {
  /// Kept here, until it is read, by a device that runs behind the host. The CPU returns it from the call instead.
  Fault fault;
  SkippedIds skipped;
};

TBE_NAMESPACE_END
