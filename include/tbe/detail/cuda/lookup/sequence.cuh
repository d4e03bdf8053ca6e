// The lookup without pooling.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../../policies/pooling.hpp"
#include "../../kernels/calls.hpp"
#include "../chunk.cuh"
#include "../faults.cuh"
#include "../runtime.cuh"
#include "decoders.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class index_t, class emb_t, class out_t>
struct SequenceCall : ForwardCall<index_t, emb_t, out_t, Sequence> {
  int dim;
};

/// The row that a position names, and its table. The address is 0 if it names none.
struct FoundRow {
  std::uintptr_t address = 0;
  int table = 0;
};

template <class index_t>
TBE_DETAIL_DEVICE FoundRow row_at(const Lookup<index_t>& lookup, std::int64_t position, Findings& findings) {
  if (!lookup.in_bags(position)) return {};
  const int feature = first_where(0, lookup.bags.features - 1,
                                  [&](int f) { return lookup.offsets[lookup.bags.first_of(f + 1)] > position; });
  const TableInfo& table = lookup.tables.table_of(feature);
  const Resolved id = table.resolver.resolve(lookup.ids[position]);
  const int number = lookup.tables.features[feature].table;
  const std::byte* row = id.present ? table.row(id.row) : nullptr;
  if (TBE_DETAIL_UNLIKELY(id.bad)) row = lookup.backing.row_at(number, position, findings);
  return {reinterpret_cast<std::uintptr_t>(row), number};
}

/// Each lane of a warp finds the row of one position. The warp then copies the 32 rows as one list of chunks, so that
/// every lane is busy whatever the width.
template <int in_flight, class index_t, class emb_t, class out_t>
TBE_DETAIL_KERNEL void copy_rows(const TBE_DETAIL_IN_PLACE SequenceCall<index_t, emb_t, out_t> call) {
  constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  using Loaded = std::conditional_t<quantized, float, emb_t>;
  constexpr int chunk = widest_chunk<Loaded>;
  const Lookup<index_t>& lookup = call.lookup;
  Findings findings;
  for_each_thread(lookup.bags.count, [&](std::int32_t bag) { findings.positions_of(lookup, bag); });

  const int per_row = divide_up(call.dim, chunk);
  for (std::int64_t first = warp_index() * warp_size; first < lookup.id_count; first += thread_count()) {
    const FoundRow own = row_at(lookup, first + lane_index(), findings);
    const int chunks = static_cast<int>(min<std::int64_t>(warp_size, lookup.id_count - first)) * per_row;
    for (int done = 0; done < chunks; done += in_flight * warp_size) {
      Chunk<Loaded, chunk> values[in_flight]{};
      const auto for_each_chunk = [&](auto body) {
        unrolled<in_flight>([&](int i) {
          const int number = done + i * warp_size + lane_index();
          body(values[i], number < chunks, number / per_row, number % per_row * chunk);
        });
      };
      for_each_chunk([&](auto& value, bool exists, int row, int column) {
        const std::uintptr_t from = __shfl_sync(all_lanes, own.address, row % warp_size);
        if constexpr (quantized) {
          const RowEncoding encoding =
              lookup.tables.tables[__shfl_sync(all_lanes, own.table, row % warp_size)].encoding();
          if (exists && from != 0)
            value = decode_chunk<chunk>(encoding, reinterpret_cast<const std::byte*>(from), column);
        } else if (exists && from != 0) {
          value = Chunk<emb_t, chunk>::load(reinterpret_cast<const emb_t*>(from) + column, call.dim - column);
        }
      });
      for_each_chunk([&](const auto& value, bool exists, int row, int column) {
        if (exists)
          Chunk<out_t, chunk>::nearest(value.floats())
              .store(call.output + (first + row) * lookup.bags.row_stride + column, call.dim - column);
      });
    }
  }
  report(findings, lookup, &lookup.tables.faults->skipped.forward);
}

TBE_CUDA_NAMESPACE_END
