// The first step of a backward pass, as a value, and the sizes that its memory depends on.
#pragma once

#include "bag_map.hpp"
#include "integer_span.hpp"

TBE_NAMESPACE_BEGIN

/// The largest batch to prepare for.
struct BatchLimits {
  std::int64_t indices = 0;  ///< The most ids in a batch, over all features.
  /// The most samples. In a variable batch these are the samples of any one feature, over all ranks.
  std::int64_t batch_size = 0;
  int ranks = 1;  ///< The most ranks of a variable batch.

  /// Takes the three limits in that order, as any integer types.
  template <
      class Indices, class Size, class Ranks = int,
      std::enable_if_t<std::is_integral_v<Indices> && std::is_integral_v<Size> && std::is_integral_v<Ranks>, int> = 0>
  constexpr BatchLimits(Indices most_indices, Size largest_batch, Ranks most_ranks = 1)
      : indices(detail::saturate<std::int64_t>(most_indices)),
        batch_size(detail::saturate<std::int64_t>(largest_batch)),
        ranks(detail::saturate<int>(most_ranks)) {}
};

/// The sizes of a batch that its workspace depends on. A workspace serves every batch that is no larger in any of them.
struct Capacity {
  std::int64_t indices = 0;          ///< The ids, including any outside the bags.
  std::int64_t bags = 0;             ///< The bags of all features.
  std::int64_t output_elements = 0;  ///< The elements of the output that the batch writes.
  int max_pooled_dim{};              ///< The width of the widest table that Max pools, or 0.
};

namespace detail {

/// The batch of a plan under Max, whose gradient goes to the rows that hold the maxima. Those depend on the tables and
/// so cannot be planned: `backward` looks them up again before any of them moves.
struct MaxBatch {
  IntegerSpan rows;
  IntegerSpan offsets;
  /// What the plan groups each position by, as wide as `rows`. It is `rows` itself, unless keys have been numbered.
  const void* groups = nullptr;
  /// The device's own table of functions that read it. They are chosen when planning, so that `backward` need not know
  /// the pooling, and only a program that has Max compiles them.
  const void* functions = nullptr;
  bool is_located = false;  // `ops::locate_keys` has written the rows.
};

/// What the host knows of a plan. The rest, in the plan's storage, is the device's own affair.
struct PlanHeader {
  Geometry geometry;
  Capacity capacity;
  bool pooled = true;          // A gradient row for each bag, not for each index.
  bool scaled = false;         // Each term has a factor, from the pooling or the weights.
  bool merges = false;         // Its entries are those of sparse gradients, to which the step record has been applied.
  std::uint64_t layout = 0;    // Its fingerprint; 0 until filled.
  std::int64_t most_rows = 0;  // If it is not 0, keyed tables have been given this many numbers.
  MaxBatch max{};
};

}  // namespace detail

/// A batch's positions, grouped by table row: an opaque view of the caller's device memory, which `ops::plan` fills.
/// It does not refer to the batch's ids, offsets or weights, but it does to the batch's BagMap storage.
class Plan {
 public:
  /// A plan with no memory.
  Plan() = default;
  /// An empty plan in `storage`, which is device memory of at least `ops::plan_bytes`.
  explicit Plan(Span<std::byte> storage) : storage_(storage) {}

  /// The sizes of the batch that was planned.
  const Capacity& capacity() const { return contents_.capacity; }

 private:
  friend detail::Access;

  Span<std::byte> storage_;
  detail::PlanHeader contents_;
};

TBE_NAMESPACE_END
