// The PerFeature that the tests compile, and the way from a pooling's name to its policy.
#pragma once

#include "../../examples/extension.hpp"
#include "../support/input.hpp"
#include "device.hpp"

namespace test {

using Mixed = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence, example::SqrtN>;

/// Returns `use(policy)`.
template <class Use>
auto with_policy(const Pooled& pooled, Use use) {
  if (pooled.name == "mean") return use(tbe::Mean{});
  if (pooled.name == "max") return use(tbe::Max{pooled.ignore_weights});
  if (pooled.name == "sequence") return use(tbe::Sequence{pooled.max_length});
  return pooled.name == "sqrtn" ? use(example::SqrtN{}) : use(tbe::Sum{});
}

/// The layout that `ops/` takes for these poolings.
inline tbe::Layout mixed_layout(tbe::Layout layout, const std::vector<Pooled>& poolings) {
  int feature = 0;
  for (const Pooled& pooled : poolings) {
    layout = with_policy(pooled, [&](auto policy) { return tbe::with_pooling<Mixed>(layout, feature++, policy); });
  }
  return layout;
}

}  // namespace test
