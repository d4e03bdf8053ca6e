// The calls that need no owner.
#pragma once

#include <cstdint>

#include "tables.hpp"

namespace tbe_torch {

#ifdef __CUDACC__
template <class key_t>
__global__ void find_ranks(tbe::Span<const key_t> keys, key_t* result, int ranks) {
  const std::size_t place = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (place < keys.size()) result[place] = tbe::rank_of_key(keys[place], ranks);
}
#endif

struct Common {
  static void index_bytes(Common* /*none*/, TableDescription& table) {
    table.index.cols = static_cast<std::int64_t>(tbe::ops::index_bytes(table_of(table)));
  }

  static void new_plan(Common* /*none*/, BufferCall& call) { call.buffer = new tbe::PlanBuffer; }
  static void delete_plan(Common* /*none*/, BufferCall& call) { delete static_cast<tbe::PlanBuffer*>(call.buffer); }
  static void clear_plan(Common* /*none*/, BufferCall& call) { static_cast<tbe::PlanBuffer*>(call.buffer)->clear(); }

  /// With room for the worst case, so that the host never waits to learn a size.
  static void new_gradient(Common* /*none*/, BufferCall& call) {
    call.buffer = new tbe::GradientBuffer(tbe::Compact{tbe::limits::weights});
  }
  static void delete_gradient(Common* /*none*/, BufferCall& call) {
    delete static_cast<tbe::GradientBuffer*>(call.buffer);
  }

  /// Writes a buffer's values out, if that has not been done, and points to its arrays at their full capacity.
  static void view_gradient(Common* /*none*/, Gradient& gradient) {
    const tbe::SparseGradient& view = gradient.buffer->view();
    gradient.tables = array_of(view.tables);
    gradient.rows = array_of(view.rows);
    gradient.starts = array_of(view.starts);
    gradient.values = array_of(tbe::Span(view.values.data, view.values.cols));
    gradient.marks = array_of(tbe::Span(view.marks, view.marks == nullptr ? 0 : view.tables.size()));
    gradient.count = view.count;
    gradient.prefetched = view.prefetched ? 1 : 0;
  }

  static void ranks_of_keys(Common* /*none*/, RanksCall& call) {
    const auto keys = call.keys.span<const std::int64_t>();
    auto* result = call.result.span<std::int64_t>().data();
#ifdef __CUDACC__
    constexpr unsigned threads = 256;
    const auto blocks = static_cast<unsigned>(keys.size() / threads + 1);
    find_ranks<<<blocks, threads, 0, device_of(call.on).stream()>>>(keys, result, call.ranks);
    check(cudaGetLastError());
#else
    for (const std::int64_t key : keys) *result++ = tbe::rank_of_key(key, call.ranks);
#endif
  }
};

}  // namespace tbe_torch
