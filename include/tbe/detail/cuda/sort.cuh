// A stable radix sort of 32-bit keys within segments, each on only as many 8-bit digits as its own keys have.
//
// It is Adinets and Merrill's Onesweep. A segment is cut into tiles, and a block takes one tile. A first kernel counts
// each segment's digits. Then one kernel for each digit ranks a tile's keys, learns from the tiles before it how many
// of each digit they hold, and moves the keys and their values.
#pragma once

#include "chunk.cuh"
#include "cub.cuh"
#include "group.cuh"

TBE_CUDA_NAMESPACE_BEGIN

inline constexpr int digit_bits = 8;
inline constexpr int digits = 1 << digit_bits;
inline constexpr int most_passes = 32 / digit_bits;
inline constexpr int sort_threads = digits;
/// The scratch is sized for this, so that no tuning needs more.
inline constexpr int least_keys_per_thread = 8;

TBE_HOST_DEVICE int passes_for(std::uint32_t largest_key) {
  int passes = 1;
  while ((largest_key >>= digit_bits) != 0) ++passes;
  return passes;
}

TBE_DETAIL_DEVICE unsigned digit_of(std::uint32_t key, int pass) { return (key >> (pass * digit_bits)) % digits; }

/// A part of a segment.
struct Tile {
  int segment;
  int passes;
  unsigned segment_begin;
  unsigned segment_end;
  unsigned begin;
  unsigned size;  // Unless the segment ends first.

  TBE_DETAIL_DEVICE bool empty() const { return begin >= segment_end; }
  TBE_DETAIL_DEVICE bool is_first() const { return begin == segment_begin; }
  TBE_DETAIL_DEVICE bool is_last() const { return segment_end - begin <= size; }
  TBE_DETAIL_DEVICE unsigned count() const { return min(size, segment_end - begin); }
};

struct Sort {
  static constexpr int most_arrays = 4;
  static constexpr int tickets = 64;  // One for each pass, and padding.

  /// Two sides, each the keys and then the arrays of values. Each pass moves a segment to the other side, and the last
  /// to side 0, so the input goes where `side` says.
  std::uint32_t* arrays[2][most_arrays];
  int array_count;
  const Segment* segments;  // With a closing entry. If it is null, all keys are one segment.
  int segment_count;
  unsigned count;           // No segment ends past this.
  int passes;               // The most of any segment.
  std::uint32_t* counters;  // `sort_scratch_bytes`, of which `counter_words` must start as zeros.

  TBE_HOST_DEVICE std::uint32_t* const* side(int passes_left) const { return arrays[passes_left % 2]; }

  /// Segment s numbers its tiles from `begin / size + s`, which needs no list and leaves at most one tile empty.
  unsigned tile_count(unsigned size) const { return count / size + static_cast<unsigned>(segment_count); }

  TBE_DETAIL_DEVICE Tile first_tile(int segment, unsigned size) const {
    if (segments == nullptr) return {0, passes, 0, count, 0, size};
    const Segment own = segments[segment];
    return {segment, own.passes, own.begin, segments[segment + 1].begin, own.begin, size};
  }

  /// A whole warp must call it.
  TBE_DETAIL_DEVICE Tile tile(unsigned number, unsigned size) const {
    const unsigned segment =
        warp_first_where(0, segment_count - 1, [&](unsigned s) { return segments[s + 1].begin / size + s >= number; });
    Tile found = first_tile(static_cast<int>(segment), size);
    found.begin += (number - segment - found.begin / size) * size;
    return found;
  }

  /// Only a tile with another after it in its segment has counters. It is full, so `begin / size` is its own number.
  /// It has two counters for each pass and digit: its status, and, in a segment's first tile, the segment's total.
  TBE_HOST_DEVICE static constexpr std::size_t counter_words(std::size_t tiles, int pass_count) {
    return tickets + tiles * 2 * static_cast<std::size_t>(pass_count) * digits;
  }
  TBE_DETAIL_DEVICE std::uint32_t* status(unsigned full_tile, int pass) const {
    return counters + counter_words(full_tile, passes) + 2 * pass * digits + threadIdx.x;
  }
  TBE_DETAIL_DEVICE std::uint32_t* total(const Tile& of, int pass) const {
    return status(of.segment_begin / of.size, pass) + digits;
  }
};

/// A thread's part of one array of a tile. Each warp has consecutive elements, and takes 32 of them in each round.
template <int most_rounds>
struct TileValues {
  std::uint32_t values[most_rounds];

  /// Elements past the tile's end are all ones, so they sort last.
  TBE_DETAIL_DEVICE void load(const std::uint32_t* array, const Tile& tile) {
    const unsigned first = warp_in_block() * rounds(tile) * warp_size + threadIdx.x % warp_size;
    const int present = static_cast<int>(min(tile.count(), (warp_in_block() + 1) * rounds(tile) * warp_size) - first);
    const std::uint32_t* own = array + tile.begin + first;
    unrolled<most_rounds>([&](int i) { values[i] = i * warp_size < present ? own[i * warp_size] : ~0U; });
  }

  TBE_DETAIL_DEVICE static unsigned rounds(const Tile& tile) { return divide_up<unsigned>(tile.count(), sort_threads); }

  template <class Body>
  TBE_DETAIL_DEVICE static void for_each_round(const Tile& tile, Body body) {
    const auto count = static_cast<int>(rounds(tile));
    unrolled<most_rounds>([&](int i) {
      if (i < count) body(i);
    });
  }
};

/// Adds a tile's digits to its segment's totals. A segment of one tile needs none.
template <int keys_per_thread>
TBE_DETAIL_DEVICE void count_tile(const Sort& sort, const Tile& tile) {
  __shared__ unsigned counts[digits];
  if (tile.is_first() && tile.is_last()) return;
  TileValues<keys_per_thread> keys;
  keys.load(sort.side(tile.passes)[0], tile);
#pragma unroll 1
  for (int pass = 0; pass < tile.passes; ++pass) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    // The ones past the end add only to the last digit, whose total no start depends on.
    keys.for_each_round(tile, [&](int i) { atomicAdd(&counts[digit_of(keys.values[i], pass)], 1U); });
    __syncthreads();
    if (counts[threadIdx.x] != 0) atomicAdd(sort.total(tile, pass), counts[threadIdx.x]);
  }
}

/// How the tiles of a segment tell each other their counts of this thread's digit. A status is 0 until it is known, and
/// then a count plus one. It is a single word, so it needs no fence.
class LookBack {
 public:
  TBE_DETAIL_DEVICE LookBack(const Sort& sort, const Tile& tile, int pass, unsigned count)
      : sort_(sort), tile_(tile), pass_(pass), count_(count) {
    publish(count + 1);
  }

  /// The count in all earlier tiles. It waits only for blocks that are running already.
  TBE_DETAIL_DEVICE unsigned earlier() const {
    unsigned sum = 0;
    for (unsigned begin = tile_.begin; begin != tile_.segment_begin;) {
      begin -= tile_.size;
      unsigned word = 0;
      while (word == 0) word = status(begin);
      sum += (word & ~with_earlier) - 1;
      if ((word & with_earlier) != 0) break;
    }
    publish((sum + count_ + 1) | with_earlier);
    return sum;
  }

 private:
  static constexpr unsigned with_earlier = 1U << 31;

  TBE_DETAIL_DEVICE volatile std::uint32_t& status(unsigned begin) const {
    return *sort_.status(begin / tile_.size, pass_);
  }
  TBE_DETAIL_DEVICE void publish(unsigned word) const {
    if (!tile_.is_last()) status(tile_.begin) = word;
  }

  const Sort& sort_;
  const Tile& tile_;
  int pass_;
  unsigned count_;
};

/// Returns how many keys with this digit the warp has had before this lane's, and adds this round's to `counts`.
TBE_DETAIL_DEVICE unsigned rank_in_warp(unsigned digit, unsigned* counts) {
  unsigned peers = all_lanes;
  unrolled<digit_bits>([&](int bit) {
    const bool set = (digit & 1U << bit) != 0;
    peers &= __ballot_sync(all_lanes, set) ^ (set ? 0U : all_lanes);
  });
  const unsigned rank = counts[digit] + __popc(peers & lanes_before());
  __syncwarp();
  if (peers >> lane_index() == 1) counts[digit] = rank + 1;
  __syncwarp();
  return rank;
}

/// One pass over one tile. It is first sorted into shared memory, so that neighbours store to neighbouring addresses.
template <int keys_per_thread>
TBE_DETAIL_DEVICE void sort_tile(const Sort& sort, const Tile& tile, int pass) {
  constexpr int warps = sort_threads / warp_size;
  __shared__ unsigned starts[warps][digits];  // Of each warp's keys of each digit, in the sorted tile.
  __shared__ unsigned shifts[digits];         // From a place in the sorted tile to one in the array.
  __shared__ std::uint32_t sorted[keys_per_thread * sort_threads];

  std::uint32_t* const* from = sort.side(tile.passes - pass);
  std::uint32_t* const* to = sort.side(tile.passes - pass - 1);
  TileValues<keys_per_thread> own;
  own.load(from[0], tile);
  unsigned* warp_starts = starts[warp_in_block()];
  unrolled<digits / warp_size>([&](int i) { warp_starts[i * warp_size + lane_index()] = 0; });
  __syncwarp();
  unsigned ranks[keys_per_thread] = {};
  own.for_each_round(tile, [&](int i) { ranks[i] = rank_in_warp(digit_of(own.values[i], pass), warp_starts); });
  __syncthreads();

  // Here each thread stands for a digit.
  unsigned count = 0;
  unrolled<warps>([&](int warp) { count += starts[warp][threadIdx.x]; });
  const LookBack look_back(sort, tile, pass, count);
  const unsigned total = tile.is_first() && tile.is_last() ? count : __ldcg(sort.total(tile, pass));
  const std::uint64_t both = block_sum(std::uint64_t{total} << 32 | count).before;
  auto start = static_cast<unsigned>(both);
  const unsigned shift = tile.segment_begin + static_cast<unsigned>(both >> 32) - start;
  unrolled<warps>([&](int warp) {
    const unsigned in_warp = starts[warp][threadIdx.x];
    starts[warp][threadIdx.x] = start;
    start += in_warp;
  });
  __syncthreads();
  own.for_each_round(tile, [&](int i) { ranks[i] += warp_starts[digit_of(own.values[i], pass)]; });

  unsigned targets[keys_per_thread] = {};
#pragma unroll 1
  for (int array = 0; array < sort.array_count; ++array) {
    own.for_each_round(tile, [&](int i) { sorted[ranks[i]] = own.values[i]; });
    if (array + 1 < sort.array_count) own.load(from[array + 1], tile);
    if (array == 0) shifts[threadIdx.x] = shift + look_back.earlier();
    __syncthreads();
    std::uint32_t* target = to[array];
    unrolled<keys_per_thread>([&](int i) {
      const unsigned place = i * sort_threads + threadIdx.x;
      if (place >= tile.count()) return;
      if (array == 0) targets[i] = place + shifts[digit_of(sorted[place], pass)];
      target[targets[i]] = sorted[place];
    });
    __syncthreads();
  }
}

/// The whole sort of one segment by one block, which is quicker than several launches if the segment is short.
TBE_DETAIL_DEVICE void sort_segment(const Sort& sort, int segment) {
  const Tile first = sort.first_tile(segment, least_keys_per_thread * sort_threads);
  for (Tile tile = first; !tile.empty(); tile.begin += tile.size) count_tile<least_keys_per_thread>(sort, tile);
#pragma unroll 1
  for (int pass = 0; pass < first.passes; ++pass) {
    for (Tile tile = first; !tile.empty(); tile.begin += tile.size) sort_tile<least_keys_per_thread>(sort, tile, pass);
  }
}

template <int keys_per_thread>
TBE_DETAIL_KERNEL void __launch_bounds__(sort_threads) count_digits(const TBE_DETAIL_IN_PLACE Sort sort) {
  const Tile tile = sort.tile(blockIdx.x, keys_per_thread * sort_threads);
  if (!tile.empty()) count_tile<keys_per_thread>(sort, tile);
}

struct SortPass : Sort {
  int pass;
};

template <int keys_per_thread, int blocks>
TBE_DETAIL_KERNEL void __launch_bounds__(sort_threads, blocks) sort_by_digit(const TBE_DETAIL_IN_PLACE SortPass sort) {
  // Tiles go to blocks in the order in which those start, so that none waits for one that cannot.
  __shared__ unsigned ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(sort.counters + sort.pass, 1U);
  __syncthreads();
  const Tile tile = sort.tile(ticket, keys_per_thread * sort_threads);
  if (!tile.empty() && sort.pass < tile.passes) sort_tile<keys_per_thread>(sort, tile, sort.pass);
}

/// How many of a sort's counters must be zeros.
inline std::size_t used_counters(const Sort& sort, int keys_per_thread) {
  return Sort::counter_words(sort.count / static_cast<unsigned>(keys_per_thread * sort_threads), sort.passes);
}

/// For a sort whose counters an earlier kernel has cleared.
template <class Tuning>
Status run_cleared_sort(const Sort& sort, const Queue<Tuning>& queue) {
  constexpr int keys_per_thread = Tuning::Sort::keys_per_thread;
  constexpr unsigned tile_size = keys_per_thread * sort_threads;
  const unsigned tiles = sort.tile_count(tile_size);
  if (sort.count > tile_size) TBE_DETAIL_TRY(queue.launch(count_digits<keys_per_thread>, tiles, sort, sort_threads));
  for (int pass = 0; pass < sort.passes; ++pass)
    TBE_DETAIL_TRY(queue.launch(sort_by_digit<keys_per_thread, Tuning::Sort::min_blocks>, tiles, SortPass{sort, pass},
                                sort_threads));
  return {};
}

template <class Tuning>
Status run_sort(const Sort& sort, const Queue<Tuning>& queue) {
  const std::size_t bytes = used_counters(sort, Tuning::Sort::keys_per_thread) * sizeof(std::uint32_t);
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(sort.counters, 0, bytes, queue.stream)));
  return run_cleared_sort(sort, queue);
}

TBE_CUDA_NAMESPACE_END
