// How the rows of a bag become an output.
//
// A pooling policy is a factor that depends on the bag's length, which is at least 1 and leaves out padding rows.
#pragma once

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

struct Sum {
  static constexpr const char* tag = "sum";
  TBE_HOST_DEVICE static float scale(int /*length*/) { return 1.0F; }
};

/// Divides by the length, never by the sum of the per-sample weights.
struct Mean {
  static constexpr const char* tag = "mean";
  TBE_HOST_DEVICE static float scale(int length) { return 1.0F / static_cast<float>(length); }
};

/// No pooling: one output row for each index. All tables must have one width.
struct Sequence {
  static constexpr const char* tag = "sequence";
};

TBE_NAMESPACE_END
