// How a warp pools one feature's bags.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../../policies/pooling.hpp"
#include "../../calls.hpp"
#include "../chunk.cuh"
#include "../faults.cuh"
#include "../group.cuh"
#include "../runtime.cuh"
#include "decoders.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What stands in for an id with no row, so that the loop over rows has no branch. As wide as a warp can read.
template <class Unused>
__device__ const uint4 zero_row[warp_size] = {};

/// One instruction, where the compiler widens both factors first.
TBE_DETAIL_DEVICE const char* row_address(const char* first, std::uint32_t row, std::uint32_t row_bytes) {
  const char* address = nullptr;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(row_bytes), "l"(first));
  return address;
}

/// A warp's list, in shared memory, of the rows that it is about to add: a stretch for each group of lanes.
template <class Tuning, bool weighted, bool quantized>
struct alignas(16) RowList {
  static constexpr int size = warp_size * Tuning::rows_in_flight;
  const char* rows[size];
  float weights[weighted ? size : 1];
  float biases[quantized ? size : 1];
};

/// How a row is cut: `chunk` elements for each lane, and in tiles if the lanes may not cover it at once.
template <class RowsFormat, int elements, bool in_tiles>
struct RowForm {
  using Format = RowsFormat;
  static constexpr int chunk = elements;
  static constexpr bool tiled = in_tiles;
};

/// Pools one feature's bags. The whole warp stays in step.
///
/// A group of lanes takes its bag a stretch at a time. First each lane checks a share of the ids and lists their rows;
/// then all of them walk the list, each adding its own columns. A quantized row's scale and bias are listed with it, so
/// those kernels are always `weighted`.
template <class Form, class Tuning, bool weighted, class index_t, class emb_t, class out_t, class Pooling>
struct BagPooler {
  using Format = typename Form::Format;
  static constexpr int chunk = Form::chunk;
  static constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  static constexpr bool packed = Format::bits <= 8;
  // Rows take half of a thread's 64 registers, unless weights, or tiles of eight sums, need some of those.
  static constexpr int in_flight =
      min(Tuning::rows_in_flight, !packed && (weighted || (Form::tiled && chunk == 8)) ? 4 : 8);
  // Fewer where registers are short; a wide row has a whole warp to load its ids.
  static constexpr int ids_in_flight =
      quantized || (Form::tiled && chunk * Format::bits == 128) ? 1 : (weighted || scales<Pooling> ? 2 : 4);

  const ForwardCall<index_t, emb_t, out_t, Pooling>& call;
  const FeatureInfo& feature;
  RowList<Tuning, weighted, quantized>& list;
  Findings& findings;
  unsigned dim;  // Rounded up to whole bytes.
  unsigned lanes = Form::tiled ? min<unsigned>(dim / chunk, Tuning::lanes_per_bag) : dim / chunk;
  unsigned groups = small_quotient(warp_size, lanes);
  unsigned group = small_quotient(threadIdx.x % warp_size, lanes);
  unsigned lane = computed_once(threadIdx.x % warp_size - group * lanes);
  unsigned mask = all_lanes >> (warp_size - groups * lanes);
  int stretch = static_cast<int>(lanes) * in_flight;
  int fp8_shift = std::is_same_v<Format, Fp8Rows> ? Fp8Rows::Decoder(table().encoding()).shift : 0;

  TBE_DETAIL_DEVICE void pool(int number) const {
    if (group >= groups) return;
    const Lookup<index_t>& lookup = call.lookup;
    const Range bags = lookup.bags.of(number);
    const auto end = static_cast<unsigned>(bags.end);
    for (unsigned first = static_cast<unsigned>(bags.begin) + warp_index() * groups; first < end;
         first += warp_count() * groups) {
      // Groups past the last bag repeat it, which takes less code than idling, and store nothing.
      const auto bag = static_cast<std::int32_t>(min(first + group, end - 1));
      const Range positions = findings.positions_of(lookup, bag);
      const int longest = largest_of_lanes(static_cast<int>(positions.size()), mask, groups * lanes);
      const bool stores = first + group < end;
      [[maybe_unused]] const float scale = bag_scale<Pooling>(feature.ids, lookup.ids, positions);
      unsigned tile = 0;
      do {
        // Likewise, lanes past the end of a wide row repeat its last chunk.
        const unsigned column = Form::tiled ? min(tile + lane * chunk, dim - chunk) : lane * chunk;
        Floats<chunk> total =
            sum_rows({static_cast<unsigned>(positions.begin), static_cast<int>(positions.size()), stores && tile == 0},
                     longest, tile, column);
        if constexpr (scales<Pooling>) unrolled<chunk>([&](int i) { total[i] *= scale; });
        if (stores && column == tile + lane * chunk) {
          Chunk<out_t, chunk>::nearest(total).store(
              call.output + lookup.bags.element_of(bag, number, feature.columns) + column,
              Format::bits < 8 ? feature.columns.count - static_cast<int>(column) : chunk);
        }
      } while (Form::tiled && (tile += lanes * chunk) < dim);
    }
  }

  TBE_DETAIL_DEVICE const TableInfo& table() const { return call.lookup.tables.tables[computed_once(feature.table)]; }

  TBE_DETAIL_DEVICE static unsigned bytes_of(unsigned columns) {
    return packed ? columns * Format::bits / 8 : columns * (Format::bits / 8);
  }

  /// What is left of a bag.
  struct Ids {
    unsigned position;
    int count;
    bool report;
  };

  TBE_DETAIL_DEVICE Floats<chunk> sum_rows(Ids ids, int longest, unsigned tile, unsigned column) const {
    const char* columns =
        computed_once(reinterpret_cast<const char*>(feature.data) + (Format::header_bytes + bytes_of(tile)));
    const unsigned own_bytes = bytes_of(column - tile);
    Floats<chunk> total{};
    float bias = 0;
    for (; longest > 0; longest -= stretch, ids.count -= stretch, ids.position += stretch) {
      int left = min(longest, stretch);
      list_rows(ids, computed_once(static_cast<int>(round_up<unsigned>(left, in_flight))), columns);
      __syncwarp(mask);
      unsigned slot = group * stretch;
      const char* const* rows = list.rows + slot;
#pragma unroll 1
      for (; left > in_flight / 2; left -= in_flight, slot += in_flight, rows += in_flight)
        add_rows<in_flight>({rows, slot}, own_bytes, total, bias);
      if (left > 1) {
        add_rows<in_flight / 2>({rows, slot}, own_bytes, total, bias);
      } else if (left == 1) {
        add_rows<1>({rows, slot}, own_bytes, total, bias);
      }
      __syncwarp(mask);
    }
    if constexpr (Format::header_bytes != 0) unrolled<chunk>([&](int i) { total[i] += bias; });
    return total;
  }

  /// Fills `slots` places of the group's stretch with the rows of `bag`, and then with the zero row.
  TBE_DETAIL_DEVICE void list_rows(const Ids& bag, int slots, const char* columns) const {
    using Unsigned = std::make_unsigned_t<index_t>;
    const char* zeros = computed_once(reinterpret_cast<const char*>(zero_row<void>));
    const Unsigned limit = feature.ids.bound<index_t>();
    const int step = static_cast<int>(lanes);
#pragma unroll 1
    for (int first = static_cast<int>(lane); first < slots; first += ids_in_flight * step) {
      const unsigned position = bag.position + first;
      const index_t* given = computed_once(call.lookup.ids + position);
      const unsigned place = group * stretch + first;
      Unsigned ids[ids_in_flight];
      float weights[ids_in_flight];
      unrolled<ids_in_flight>([&](int i) {
        ids[i] = static_cast<Unsigned>(i * step < bag.count - first ? __ldg(given + i * lanes) : no_row);
        if constexpr (weighted) {
          const bool has_weight = i * step < bag.count - first && (!quantized || call.lookup.weights != nullptr);
          weights[i] = has_weight ? __ldg(call.lookup.weights + (position + i * lanes)) : 1;
        }
      });
      if constexpr (quantized) {
        const Resolved id = table().resolver.remap(feature.ids.resolve(static_cast<index_t>(ids[0])));
        if (bag.report) findings.note(id, position);
        const auto number = static_cast<std::uint32_t>(id.row);
        const Affine affine = !id.present ? Affine{0, 0} : affine_of<Format>(table(), number, weights[0]);
        list.rows[place] = !id.present ? zeros : row_address(columns, number, feature.stride);
        list.weights[place] = affine.scale;
        list.biases[place] = affine.bias;
        continue;
      }
      Unsigned largest = 0;  // Plus one, which takes `no_row` to zero.
#pragma unroll
      for (int i = 0; i < ids_in_flight && (i == 0 || i * step < slots - first); ++i) {
        const auto row = static_cast<std::uint32_t>(ids[i]);
        const bool present = feature.ids.resolve(static_cast<index_t>(ids[i])).present;
        const char* address = row_address(columns, row, feature.stride);
        list.rows[place + i * step] = present ? address : zeros;
        if constexpr (weighted) list.weights[place + i * step] = present ? weights[i] : 0;
        largest = max<Unsigned>(largest, ids[i] + 1);
      }
      if (TBE_DETAIL_LIKELY(largest <= limit)) continue;
      unrolled<ids_in_flight>([&](int i) {
        if (bag.report && i * step < slots - first && ids[i] + 1 > limit) findings.bad_id(position + i * lanes);
      });
    }
  }

  /// A place in the list.
  struct Listed {
    const char* const* rows;
    unsigned slot;
  };

  template <int count>
  TBE_DETAIL_DEVICE void add_rows(Listed first, unsigned own_bytes, Floats<chunk>& total,
                                  [[maybe_unused]] float& bias) const {
    ChunkOf<Format, chunk> values[count];
    const auto load = [&](unsigned long long row) {
      return ChunkOf<Format, chunk>::load(reinterpret_cast<const typename Format::Element*>(row + own_bytes));
    };
    unrolled<(count + 1) / 2>([&](int i) {
      const ulonglong2 pair = reinterpret_cast<const ulonglong2*>(first.rows)[i];
      values[2 * i] = load(pair.x);
      if (2 * i + 1 < count) values[2 * i + 1] = load(pair.y);
    });
    unrolled<count>([&](int i) {
      const Floats<chunk> row = decode<Format>(values[i], fp8_shift);
      unrolled<chunk>([&](int k) {
        total[k] = weighted ? fmaf(list.weights[weighted ? first.slot + i : 0], row[k], total[k]) : total[k] + row[k];
      });
      if constexpr (Format::header_bytes != 0) bias += list.biases[first.slot + i];
    });
  }
};

TBE_CUDA_NAMESPACE_END
