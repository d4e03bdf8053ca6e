// How the rows of a bag become an output.
//
// A policy of your own is a factor for a bag's sum. It depends on the bag's length, which is at least 1 and leaves out
// padding rows.
#pragma once

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// Pools a bag into the sum of its rows, each times its per-sample weight if the batch has any.
struct Sum {
  static constexpr const char* tag = "sum";  ///< Its name at run time, for Instantiations.
  /// The factor of a bag's sum, which is always 1.
  TBE_HOST_DEVICE static float scale(int /*length*/) { return 1.0F; }
};

/// Pools a bag into the sum of its rows divided by its length, never by the sum of the per-sample weights. The length
/// counts ids of `no_row`, and leaves out the padding row.
struct Mean {
  static constexpr const char* tag = "mean";  ///< Its name at run time, for Instantiations.
  /// The factor of a bag's sum: 1 over its length, which is at least 1.
  TBE_HOST_DEVICE static float scale(int length) { return 1.0F / static_cast<float>(length); }
};

/// Pools a bag into the maximum of its rows, column by column. A bag that has no row gives zeros. Each column of the
/// gradient goes to the first id that holds the maximum, as the tables are when `backward` starts.
struct Max {
  static constexpr const char* tag = "max";  ///< Its name at run time, for Instantiations.
  /// A batch with per-sample weights is refused, since a maximum has no use for them. Set this within a PerFeature
  /// whose other features need weights: those of this feature are then ignored.
  bool ignore_weights = false;
};

/// No pooling, and no use of per-sample weights. On its own it gives one row of output for each index, and all tables
/// must have one width.
///
/// Within a PerFeature it gives each bag `max_length` rows, side by side in the output that the other features share:
/// those of its ids in order, and then zeros. Such features may have any widths.
struct Sequence {
  static constexpr const char* tag = "sequence";  ///< Its name at run time, for Instantiations.
  int max_length = 0;  ///< Within a PerFeature: the most ids in a bag. A longer bag is a fault.
};

/// Lets each feature have its own pooling, which an owner's `set_pooling`, or `with_pooling`, chooses among these.
/// @tparam Policies Any of Sum, Mean, Max, Sequence and policies of your own. The first is every feature's default.
template <class... Policies>
struct PerFeature {
  static_assert(sizeof...(Policies) > 0, "tbe: a PerFeature needs at least one pooling policy");
};

TBE_NAMESPACE_END
