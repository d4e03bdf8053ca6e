// How a row is spread over the registers of a group of lanes.
#pragma once

#include "../chunk.cuh"
#include "../group.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A lane holds `chunks` chunks of one slab of a row, evenly spaced, so that neighbouring lanes have neighbouring ones.
template <int chunk_size, int chunk_count, int terms>
struct LaneForm {
  static constexpr int chunk = chunk_size;
  static constexpr int chunks = chunk_count;
  static constexpr int columns = chunk * chunks;
  static constexpr int terms_in_flight = terms;
  static constexpr int slab_lanes = slab_columns / columns;
  static constexpr int spacing = slab_columns / chunks;

  TBE_HOST_DEVICE static int lanes_for(int dim) {
    return chunks == 1 ? divide_up(dim, chunk) : divide_up(dim, slab_columns) * slab_lanes;
  }

  TBE_DETAIL_DEVICE static int first_column(unsigned lane) {
    return static_cast<int>(chunks == 1 ? lane * chunk : lane / slab_lanes * slab_columns + lane % slab_lanes * chunk);
  }
};

/// The lanes that sum a slab of one piece of a long run.
TBE_DETAIL_DEVICE Group piece_group(int dim) { return Group(static_cast<unsigned>(divide_up(dim, Pieces::chunk))); }

/// A lane's columns of a row.
struct Share {
  int column;
  int count;  // The columns from there to the row's end, which may be more than the lane holds, or none.
};

/// A lane's chunks of a row, as they are stored.
template <class T, class Form>
struct LaneChunks {
  using Part = Chunk<T, Form::chunk>;

  Part parts[Form::chunks];

  /// `row` may have any alignment. Columns past its end are zeros.
  TBE_DETAIL_DEVICE static LaneChunks load(const T* row, Share share) {
    const T* from = row + share.column;
    LaneChunks own;
    if (TBE_DETAIL_LIKELY(all_whole(from, share))) {
      unrolled<Form::chunks>([&](int i) { own.parts[i] = Part::load(from + i * Form::spacing); });
    } else {
      unrolled<Form::chunks>(
          [&](int i) { own.parts[i] = Part::load(from + i * Form::spacing, share.count - i * Form::spacing); });
    }
    return own;
  }

  TBE_DETAIL_DEVICE void store(T* row, Share share) const {
    T* to = row + share.column;
    if (TBE_DETAIL_LIKELY(all_whole(to, share))) {
      unrolled<Form::chunks>([&](int i) { parts[i].store(to + i * Form::spacing); });
    } else {
      unrolled<Form::chunks>([&](int i) { parts[i].store(to + i * Form::spacing, share.count - i * Form::spacing); });
    }
  }

  TBE_DETAIL_DEVICE LaneChunks<float, Form> widened() const {
    LaneChunks<float, Form> result;
    unrolled<Form::chunks>([&](int i) { result.parts[i] = parts[i].widened(); });
    return result;
  }

  /// Of floats only: the lane's values, numbered chunk by chunk.
  TBE_DETAIL_DEVICE float& operator[](int i) { return parts[i / Form::chunk].words[i % Form::chunk]; }

 private:
  /// One test then serves all chunks. A single chunk makes its own.
  TBE_DETAIL_DEVICE static bool all_whole(const T* address, Share share) {
    return Form::chunks > 1 && Part::is_whole(address, share.count - (Form::chunks - 1) * Form::spacing);
  }
};

template <class Form>
using LaneFloats = LaneChunks<float, Form>;

/// A lane's place in a row that a group holds, or that all the warps of a block hold together.
template <class Form>
struct RowLane {
  Group group;
  bool whole_block;
  int lane;  // Among all that hold the row.
  Share share;
  int dim;

  TBE_DETAIL_DEVICE RowLane(int row_dim, bool by_block)
      : group(static_cast<unsigned>(Form::lanes_for(row_dim))),
        whole_block(by_block),
        lane(by_block ? static_cast<int>(threadIdx.x) : group.lane),
        share{Form::first_column(lane), row_dim - Form::first_column(lane)},
        dim(row_dim) {}

  /// A fixed width that fills every lane lets the compiler drop the tests for the row's end.
  template <int fixed>
  TBE_DETAIL_DEVICE RowLane(Dim<fixed> width, bool by_block) : RowLane(width.value(), by_block) {
    if constexpr (fixed >= (Form::chunks == 1 ? Form::chunk : slab_columns) && (fixed & (fixed - 1)) == 0)
      share.count = fixed;
  }

  TBE_DETAIL_DEVICE int lanes() const { return whole_block ? static_cast<int>(blockDim.x) : group.lanes; }

  /// Synchronises the lanes that hold the row, and says whether `own` is true in any of them.
  TBE_DETAIL_DEVICE bool meet(bool own) const {
    if (whole_block) return __syncthreads_or(own) != 0;
    __syncwarp(group.mask());
    return __any_sync(group.mask(), own) != 0;
  }

  /// The sum over the row of a value for each chunk. Every lane gets the same bits, and so does every form: a slab is
  /// folded in halves, and then neighbouring slabs are added in pairs.
  TBE_DETAIL_DEVICE float sum(Floats<Form::chunks> values) const {
#pragma unroll
    for (int half = Form::chunks / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) values[i] += values[i + half];
    }
    float total = values[0];
    const unsigned mask = group.mask();
    const int in_slab = Form::chunks > 1 ? Form::slab_lanes : min(group.lanes, Form::slab_lanes);
    for (int distance = in_slab / 2; distance > 0; distance /= 2) total += __shfl_xor_sync(mask, total, distance);
#pragma unroll
    for (int distance = Form::slab_lanes; distance < warp_size; distance *= 2)
      if (distance < group.lanes) total += __shfl_xor_sync(mask, total, distance);
    return whole_block ? sum_of_warps(total) : total;
  }

 private:
  TBE_DETAIL_DEVICE static float sum_of_warps(float total) {
    __shared__ float totals[most_block_threads / warp_size];
    const unsigned warps = blockDim.x / warp_size;
    __syncthreads();
    if (lane_index() == 0) totals[warp_in_block()] = total;
    __syncthreads();
    total = totals[threadIdx.x & (warps - 1)];
    for (unsigned distance = 1; distance < warps; distance *= 2) total += __shfl_xor_sync(all_lanes, total, distance);
    return total;
  }
};

TBE_CUDA_NAMESPACE_END
