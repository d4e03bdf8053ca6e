// All that the backend takes from CUB: the sort and the running sum over the device, and a block's sort.
//
// Every combination of types costs each CUDA file seconds of compiling, so there are few.
#pragma once

// At -O1 GCC takes an empty member of CUB's running sum for one that is not initialised.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "chunk.cuh"
#include "runtime.cuh"

// CUDA 13 has dropped the architectures before sm_60, which `sort_pairs` treats apart.
#if __CUDACC_VER_MAJOR__ < 13
#include <thrust/functional.h>

#include <cub/device/device_merge_sort.cuh>
#endif

TBE_CUDA_NAMESPACE_BEGIN

/// A host may have wrapped CUB in a namespace of its own.
namespace cub = CUB_NS_QUALIFIER;

/// Calls `algorithm(scratch, bytes, stream)` as CUB asks: once with no scratch, for its size, and once to queue it.
template <class Tuning, class Algorithm>
Status run_cub(Span<std::byte> scratch, const Queue<Tuning>& queue, Algorithm algorithm) {
  // CUB would report an earlier error, which is the caller's, as its own.
  static_cast<void>(cudaGetLastError());
  // CUB's symbols do not tell which default stream their file was compiled for.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  const cudaStream_t stream = queue.stream != nullptr ? queue.stream : cudaStreamPerThread;
#else
  const cudaStream_t stream = queue.stream != nullptr ? queue.stream : cudaStreamLegacy;
#endif
  std::size_t bytes = 0;
  TBE_DETAIL_TRY(checked(algorithm(nullptr, bytes, stream)));
  TBE_DETAIL_TRY(check_bytes("scratch for CUB", scratch.size(), bytes));
  return checked(algorithm(scratch.data(), bytes, stream));
}

/// Replaces each value with the sum up to and including it, modulo its range. `scratch` has `scan_scratch_bytes`.
template <class T, class Tuning>
Status running_sum(Span<T> values, Span<std::byte> scratch, const Queue<Tuning>& queue) {
  auto* words = reinterpret_cast<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>*>(values.data());
  return run_cub(scratch, queue, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(memory, bytes, words, words, static_cast<int>(values.size()), stream);
  });
}

struct SortArrays {
  std::uint32_t* keys;
  std::uint32_t* values;
  std::uint32_t* sorted_keys;
  std::uint32_t* sorted_values;
  Span<std::byte> scratch;  // Of `sort_scratch_bytes`.
};

/// A stable sort by keys of at most `bits` bits.
template <class Tuning>
Status sort_pairs(const SortArrays& arrays, std::int64_t count, int bits, const Queue<Tuning>& queue) {
  // The type depends on the tuning, so that CUB's kernels are compiled only where this is used.
  const std::conditional_t<std::is_void_v<Tuning>, void, std::uint32_t>* keys = arrays.keys;
  const Status status = run_cub(arrays.scratch, queue, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, arrays.sorted_keys, arrays.values, arrays.sorted_values,
                                           static_cast<int>(count), 0, bits, stream);
  });
#if __CUDACC_VER_MAJOR__ < 13
  // Compiled for a GPU before sm_60, that sort wants scratch for each multiprocessor, which no size can promise.
  if constexpr (std::min({__CUDA_ARCH_LIST__}) < 600) {
    if (status.code() == Code::invalid_argument) {
      const auto size = static_cast<std::size_t>(count) * sizeof(std::uint32_t);
      for (const auto& [to, from] : {std::pair(arrays.sorted_keys, arrays.keys), {arrays.sorted_values, arrays.values}})
        TBE_DETAIL_TRY(checked(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, queue.stream)));
      return run_cub(arrays.scratch, queue, [&](void* memory, std::size_t& bytes, cudaStream_t stream) {
        return cub::DeviceMergeSort::StableSortPairs(memory, bytes, arrays.sorted_keys, arrays.sorted_values,
                                                     static_cast<int>(count), THRUST_NS_QUALIFIER::less<>{}, stream);
      });
    }
  }
#endif
  return status;
}

inline constexpr int block_sort_threads = 256;
inline constexpr int largest_block_sort = 4096;

/// The sort of a block that has at most `per_thread` pairs for each thread.
template <int per_thread, int digit_bits>
struct BlockSort {
  using Algorithm = cub::BlockRadixSort<std::uint32_t, block_sort_threads, per_thread, std::uint32_t, digit_bits>;
  using Shared = typename Algorithm::TempStorage;
  static constexpr unsigned most = per_thread * block_sort_threads;

  TBE_DETAIL_DEVICE static void run(const SortArrays& arrays, unsigned begin, unsigned end, int bits, Shared& shared) {
    std::uint32_t keys[per_thread];
    std::uint32_t values[per_thread];
    unrolled<per_thread>([&](int i) {
      const unsigned own = begin + threadIdx.x * per_thread + i;
      keys[i] = own < end ? arrays.keys[own] : ~0U;
      values[i] = own < end ? arrays.values[own] : 0;
    });
    Algorithm(shared).SortBlockedToStriped(keys, values, 0, bits);
    unrolled<per_thread>([&](int i) {
      const unsigned own = begin + i * block_sort_threads + threadIdx.x;
      if (own >= end) return;
      arrays.sorted_keys[own] = keys[i];
      arrays.sorted_values[own] = values[i];
    });
  }
};

/// `sort_pairs` of some of the pairs, by a whole block. A sort costs as much as the most that it can hold, so there are
/// two. It is not inlined, so that a file compiles it once for all its kernels.
inline __device__ __noinline__ void sort_pairs_in_block(SortArrays arrays, unsigned begin, unsigned end, int bits) {
  using Short = BlockSort<2, 4>;
  using Long = BlockSort<largest_block_sort / block_sort_threads, 6>;
  __shared__ union {
    Short::Shared for_short;
    Long::Shared for_long;
  } shared;
  if (end - begin <= Short::most) return Short::run(arrays, begin, end, bits, shared.for_short);
  Long::run(arrays, begin, end, bits, shared.for_long);
}

TBE_CUDA_NAMESPACE_END

#pragma GCC diagnostic pop
