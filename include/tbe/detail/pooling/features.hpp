// What a Layout keeps of each feature's pooling.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/status.hpp"
#include "../integers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A pooling policy as kernels know it. It is a hash of the policy's name, so it means the same under any PerFeature.
using PoolingKind = std::uint32_t;

/// Stands for the first policy of the PerFeature, in a layout whose features were never given any.
inline constexpr PoolingKind default_kind = 0;

constexpr PoolingKind kind_named(const char* name) {
  std::uint64_t hash = 0;
  for (; *name != '\0'; ++name) hash = hash_combine(hash, *name);
  return static_cast<PoolingKind>(hash) | 1U;
}

inline constexpr PoolingKind max_kind = kind_named("max");
inline constexpr PoolingKind sequence_kind = kind_named("sequence");

/// One feature's policy and its settings.
struct FeaturePooling {
  std::string name;
  int max_length = 0;
  bool ignores_weights = false;
  bool chosen = false;  // It is not just the default, so a load must not replace it. Files do not keep this.

  bool operator==(const FeaturePooling& other) const {
    return name == other.name && max_length == other.max_length && ignores_weights == other.ignores_weights;
  }
  PoolingKind kind() const { return kind_named(name.c_str()); }
};

/// What the checks of a batch need to know of all the features together.
struct PoolingSummary {
  int max_pooled_dim = 0;    // Of the widest table that Max pools.
  int longest = 0;           // The greatest `max_length` of any sequence.
  std::int64_t outputs = 0;  // The rows that one sample has in the output.
  int refuses_weights = -1;  // The first feature that does.
  int lacks_length = -1;     // The first sequence that has no `max_length` yet.
};

struct FeaturePoolings {
  /// A kind, and the first feature that has it.
  struct Use {
    PoolingKind kind;
    int feature;
  };

  std::vector<FeaturePooling> features;
  std::vector<PoolingKind> kinds;
  std::vector<Use> uses;
  std::vector<std::int64_t> columns{0};
  PoolingSummary summary;
  std::uint64_t fingerprint = 0;
  Status status;
};

}  // namespace detail
TBE_NAMESPACE_END
