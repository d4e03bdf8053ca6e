// From the views of an operator's tensors to what tbe::ops takes.
#pragma once

#include <cstring>
#include <stdexcept>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <vector>

#include "combinations.hpp"
#include "kernels.hpp"

#ifdef __CUDACC__
#include <tbe/cuda.cuh>
#endif

namespace tbe_torch {

inline tbe::Cpu device_of(const OnCpu& on) { return tbe::Cpu(on.threads, on.parallel_for); }

inline void copy_within(const OnCpu& /*on*/, void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

#ifdef __CUDACC__
inline tbe::Cuda device_of(const OnCuda& on) { return {static_cast<cudaStream_t>(on.stream)}; }

inline void copy_within(const OnCuda& on, void* to, const void* from, std::size_t bytes) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, device_of(on).stream());
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}
#endif

inline tbe::Layout layout_of(const Tables& tables) {
  std::vector<tbe::Table> list;
  list.reserve(tables.weights.size());
  for (const Array& table : tables.weights) list.emplace_back("", table.shape.rows, table.shape.cols);
  const tbe::Layout layout(std::move(list), tables.features);
  tbe::check(layout.status());
  return layout;
}

template <class emb_t>
std::vector<tbe::TableMemory<emb_t>> memory_of(const Tables& tables) {
  std::vector<tbe::TableMemory<emb_t>> memory(tables.weights.size());
  const std::size_t slots = tables.state.size() / memory.size();
  if (slots * memory.size() != tables.state.size() || slots > tbe::limits::state_slots)
    throw std::invalid_argument("state must have the same number of tensors for each table, at most 4");
  for (std::size_t table = 0; table < memory.size(); ++table) {
    memory[table].weights = tables.weights[table].matrix<emb_t>();
    for (std::size_t slot = 0; slot < slots; ++slot)
      memory[table].state[slot] = tables.state[table * slots + slot].span<float>();
  }
  return memory;
}

/// The operators keep nothing between calls, so tensors may move or be replaced at any time.
template <class emb_t, class On>
tbe::TableSet<emb_t> bound_set(const On& on, const tbe::Layout& layout,
                               const std::vector<tbe::TableMemory<emb_t>>& memory, tbe::StepRecord* record = nullptr) {
  tbe::TableSet<emb_t> set(layout, on.allocate(tbe::ops::metadata_bytes(layout)), record);
  tbe::check(tbe::ops::bind(set, memory, device_of(on)));
  return set;
}

/// Calls `function(typed batch, pooling tag)`.
template <class On, class Function>
void with_batch(const On& on, const tbe::Layout& layout, const Batch& batch, Function function) {
  tbe::BagMap map;
  if (batch.sizes) {
    map = tbe::BagMap(on.allocate(tbe::ops::map_bytes(layout, batch.ranks)));
    tbe::check(tbe::ops::map_bags(layout, tbe::BatchSizes{*batch.sizes, batch.ranks}, map, device_of(on)));
  }
  IndexTypes::dispatch({batch.indices.type}, [&](auto index) {
    using index_t = Of<decltype(index)>;
    tbe::Batch<index_t> typed{batch.indices.span<index_t>(), batch.offsets, batch.weights};
    typed.map = batch.sizes ? &map : nullptr;
    typed.bounds = batch.bounds;
    Poolings::dispatch({batch.pooling}, [&](auto pooling) { function(typed, pooling); });
  });
}

/// CUDA finds a bad id only when the kernel runs, so raising it means waiting. The other modes never wait.
template <class On, class emb_t>
void raise_faults(const On& on, const tbe::TableSet<emb_t>& set, tbe::Bounds bounds) {
  if (bounds == tbe::Bounds::fail) tbe::check(tbe::ops::synchronize(set, device_of(on)));
}

}  // namespace tbe_torch
