// What the lookup kernels share: their grid, and their view of one feature.
#pragma once

#include "../faults.cuh"
#include "decoders.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A grid is less than 2^16 blocks high.
inline constexpr int features_per_layer = 1 << 15;

/// What a group of lanes usually takes at once.
struct GroupLoad {
  int columns;  // Of a row, for each lane.
  int bags = 1;
};

/// Features lie along y and z, and a feature's bags along x. `elements` is the size of the batch's output.
template <class Tuning>
dim3 bag_grid(const Layout& layout, const Bags& bags, std::int64_t elements, GroupLoad load,
              const Queue<Tuning>& queue) {
  const int features = max(bags.features, 1);
  const int lanes = min(divide_up(max(layout.max_dim(), 1), load.columns), warp_size);
  const std::int64_t for_largest = divide_up<std::int64_t>(bags.batch_size, warp_size / lanes * load.bags);
  // Blocks that a small or narrow feature has no use for leave at once, but not for free. So with many features the
  // largest gets enough to fill the device and strides over the rest.
  const auto for_mean =
      divide_up<std::int64_t>(elements, std::int64_t{features} * load.columns * load.bags * warp_size);
  const auto warps = min(for_largest, max(Tuning::BagGrid::mean_feature_multiple * for_mean, queue.resident_warps()));
  return {queue.blocks_for_warps(warps), static_cast<unsigned>(min(features, features_per_layer)),
          static_cast<unsigned>(divide_up(features, features_per_layer))};
}

/// It may be past the last feature.
TBE_DETAIL_DEVICE int grid_feature() { return static_cast<int>(blockIdx.z * features_per_layer + blockIdx.y); }

/// As many copies of a word as a warp can read at once.
struct alignas(16) FilledRow {
  std::uint32_t words[warp_size * widest_chunk<float>]{};

  constexpr explicit FilledRow(std::uint32_t word) {
    for (std::uint32_t& each : words) each = word;
  }
};

/// What stands in for an id with no row, so that the loops over rows have no branch. How often it is added depends on
/// the neighbouring bags, so its terms are minus zero, the one number that leaves every sum as it is. That sign is in
/// the row's words, or in `no_weight` where there are weights.
template <std::uint32_t word>
__device__ const FilledRow zero_row{word};
inline constexpr float no_weight = -0.0F;

/// `first + index * stride` in one instruction, where the compiler widens both factors first.
template <class T>
TBE_DETAIL_DEVICE const T* strided(const T* first, std::uint32_t index, std::uint32_t stride_bytes = sizeof(T)) {
  const T* address = nullptr;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(stride_bytes), "l"(first));
  return address;
}

/// A warp cut into groups of any number of lanes. Lanes that are left over have a `group` of `groups`.
struct BagLanes {
  unsigned count;
  unsigned groups = small_quotient(warp_size, count);
  unsigned group = small_quotient(threadIdx.x % warp_size, count);
  unsigned lane = computed_once(threadIdx.x % warp_size - group * count);
};

/// Bags at which `warps` warps take turns.
struct BagShare {
  unsigned begin;
  unsigned end;
  unsigned warps;  // All of the grid's along x, or this one alone.

  /// It is worked out at each use, which saves a register.
  TBE_DETAIL_DEVICE unsigned warp() const { return min(warp_index(), warps - 1); }
};

/// The types and constants of one pooling kernel. A quantized row's scale is a weight, so those are always `weighted`.
template <class Tuning, bool has_weights, class Index, class Table, class Output, class PoolingPolicy>
struct PoolConfig {
  using index_t = Index;
  using emb_t = Table;
  using out_t = Output;
  using Pooling = PoolingPolicy;
  using Call = calls::Forward<index_t, emb_t, out_t, Pooling>;
  static constexpr bool weighted = has_weights;
  static constexpr bool quantized = std::is_same_v<emb_t, Quantized>;

  using Own = std::conditional_t<quantized, typename Tuning::QuantizedLookup, typename Tuning::Lookup>;
  using Short = typename Tuning::ShortBags;
  using widths = typename Tuning::widths;
  static constexpr int block_threads = threads_of<Tuning, Own>;
  static constexpr int lanes_per_bag = Own::lanes_per_bag != 0 ? Own::lanes_per_bag : Tuning::lanes_per_bag;
  static constexpr int rows_in_flight = Own::rows_in_flight != 0 ? Own::rows_in_flight : Tuning::rows_in_flight;
  static constexpr int bags_in_flight =
      weighted || (is_per_feature<Pooling> && scales<Pooling>) ? Short::weighted_bags_in_flight : Short::bags_in_flight;
  static constexpr int codes_per_lane = Tuning::QuantizedLookup::codes_per_lane;
};

/// One thread's view of the feature that it works on.
template <class Config>
struct FeatureLookup {
  using index_t = typename Config::index_t;

  const typename Config::Call& call;
  int number;
  FeatureInfo feature = load_whole(call.lookup.tables.features + number);

  TBE_DETAIL_DEVICE const TableInfo& table() const { return call.lookup.tables.tables[computed_once(feature.table)]; }
  TBE_DETAIL_DEVICE RowFormat format() const { return Config::quantized ? table().format : RowFormat{}; }

  /// Kept from being widened ahead of the loops, where that would hold more registers.
  TBE_DETAIL_DEVICE Columns columns() const {
    return {computed_once(feature.columns.first), computed_once(feature.columns.count)};
  }

  /// An id that does not `exist` is not read, and is `no_row`.
  TBE_DETAIL_DEVICE index_t id_at(unsigned position, bool exists) const {
    return exists ? __ldg(strided(call.lookup.ids, position)) : index_t{no_row};
  }

  TBE_DETAIL_DEVICE float weight_at(unsigned position, bool exists) const {
    const float* weights = call.lookup.weights;
    const bool given = Config::weighted && exists && (!Config::quantized || weights != nullptr);
    return given ? __ldg(strided(weights, position)) : 1;
  }

  TBE_DETAIL_DEVICE Resolved resolve(index_t id) const {
    const Resolved plain = feature.ids.resolve(id);
    return Config::quantized ? table().resolver.remap(plain) : plain;
  }

  /// The id's row, if the table's first row were at `first`; or the zero row.
  TBE_DETAIL_DEVICE const std::byte* row_of(const Resolved& id, const std::byte* first, const std::byte* zeros) const {
    const std::byte* row = strided(first, static_cast<std::uint32_t>(id.row), feature.stride);
    return id.present ? row : zeros;
  }

  TBE_DETAIL_DEVICE static const std::byte* zeros() {
    constexpr std::uint32_t signs = std::is_same_v<typename Config::emb_t, float> ? 0x80000000 : 0x80008000;
    constexpr std::uint32_t word = Config::weighted ? 0 : signs;
    return computed_once(reinterpret_cast<const std::byte*>(&zero_row<word>));
  }

  TBE_DETAIL_DEVICE float scale_of(Range positions) const {
    return bag_scale(FeaturePolicy<typename Config::Pooling>(call.lookup.tables, number), feature.ids, call.lookup.ids,
                     positions);
  }
};

/// Whether any of several ids is bad. For a plain table that takes one comparison, of the largest.
template <class Config>
class BadIdCheck {
 public:
  using index_t = typename Config::index_t;

  TBE_DETAIL_DEVICE void add(index_t id, const Resolved& resolved) {
    // Adding one takes `no_row` to zero.
    worst_ = Config::quantized ? worst_ | resolved.bad : max<Unsigned>(worst_, static_cast<Unsigned>(id) + 1);
  }

  TBE_DETAIL_DEVICE bool any(const FeatureInfo& feature) const {
    return worst_ > (Config::quantized ? 0 : feature.ids.bound<index_t>());
  }

 private:
  using Unsigned = std::conditional_t<Config::quantized, unsigned, std::make_unsigned_t<index_t>>;
  Unsigned worst_ = 0;
};

TBE_CUDA_NAMESPACE_END
