// How the rows of a bag become an output.
//
// A pooling policy is a factor that depends on the bag's length, which is at least 1 and leaves out padding rows.
#pragma once

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// Pools a bag into the sum of its rows, each times its per-sample weight if the batch has any.
struct Sum {
  /// Its name at run time, for Instantiations.
  static constexpr const char* tag = "sum";
  /// The factor of a bag's sum, which is always 1.
  TBE_HOST_DEVICE static float scale(int /*length*/) { return 1.0F; }
};

/// Pools a bag into the sum of its rows divided by its length, never by the sum of the per-sample weights. The length
/// counts ids of `no_row`, and leaves out the padding row.
struct Mean {
  /// Its name at run time, for Instantiations.
  static constexpr const char* tag = "mean";
  /// The factor of a bag's sum: 1 over its length, which is at least 1.
  TBE_HOST_DEVICE static float scale(int length) { return 1.0F / static_cast<float>(length); }
};

/// No pooling: the output has one row for each index, and per-sample weights are not used. All tables must have one
/// width.
struct Sequence {
  /// Its name at run time, for Instantiations.
  static constexpr const char* tag = "sequence";
};

TBE_NAMESPACE_END
