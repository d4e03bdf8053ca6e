// The two forms of a row that optimizers are given.
#pragma once

#include "lane_columns.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A row in the registers of the lanes that hold it.
template <class Form>
class RegisterRow {
 public:
  TBE_DETAIL_DEVICE RegisterRow(LaneFloats<Form>& values, const RowLane<Form>& lane) : values_(values), lane_(lane) {}
  RegisterRow(const RegisterRow&) = delete;
  RegisterRow& operator=(const RegisterRow&) = delete;

  template <class Function, class... Others>
  TBE_DETAIL_DEVICE static void for_each(Function& function, const RegisterRow& first, Others&... others) {
    unrolled<Form::columns>([&](int i) { function(first.values_[i], others.values_[i]...); });
  }

  template <class Function, class... Others>
  TBE_DETAIL_DEVICE static float sum(Function& function, const RegisterRow& first, Others&... others) {
    Floats<Form::chunks> totals{};
    unrolled<Form::columns>([&](int i) {
      const int chunk = i / Form::chunk;
      const float term = function(+first.values_[i], +others.values_[i]...);
      if (chunk * Form::spacing + i % Form::chunk < first.lane_.share.count) totals[chunk] += term;
    });
    return first.lane_.sum(totals);
  }

  /// Adds the products of this lane's pairs of values, even those past the row's end. See StepRows::refuses.
  TBE_DETAIL_DEVICE float add_products(float total) const {
    unrolled<Form::columns / 2>([&](int i) { total = fmaf(values_[2 * i], values_[2 * i + 1], total); });
    return total;
  }

 private:
  LaneFloats<Form>& values_;
  const RowLane<Form>& lane_;
};

/// Floats in global memory, which a warp walks a chunk to a lane. A lane only ever touches its own columns.
class MemoryRow {
 public:
  static constexpr int chunk = widest_chunk<float>;

  TBE_DETAIL_DEVICE MemoryRow(float* values, int dim) : values_(values), dim_(dim) {}
  MemoryRow(const MemoryRow&) = delete;
  MemoryRow& operator=(const MemoryRow&) = delete;

  /// This lane's place in the warp that walks a row.
  TBE_DETAIL_DEVICE static auto lane() { return RowLane<LaneForm<chunk, 1, 1>>(warp_size * chunk, false); }

  template <class Body>
  TBE_DETAIL_DEVICE static void for_each_share(int dim, Body body) {
#pragma unroll 1
    for (int column = lane_index() * chunk; column < dim; column += warp_size * chunk)
      body(Share{column, dim - column});
  }

  /// Copies a row, and widens its elements.
  template <class T>
  TBE_DETAIL_DEVICE static void copy(float* to, const T* from, int dim) {
    for_each_share(dim, [&](Share share) {
      Chunk<T, chunk>::load(from + share.column, share.count).widened().store(to + share.column, share.count);
    });
  }

  template <class Function, class... Others>
  TBE_DETAIL_DEVICE static void for_each(Function& function, const MemoryRow& first, Others&... others) {
    const auto change = [&](auto&&... loaded) {
      unrolled<chunk>([&](int i) { function(loaded.values[i]...); });
      (loaded.store(), ...);
    };
    for_each_share(first.dim_, [&](Share share) { change(first.load(share), others.load(share)...); });
  }

  template <class Function, class... Others>
  TBE_DETAIL_DEVICE static float sum(Function& function, const MemoryRow& first, Others&... others) {
    float total = 0;
    const auto add = [&](int count, const auto&... loaded) {
      unrolled<chunk>([&](int i) {
        if (i < count) total += function(loaded.values[i]...);
      });
    };
    for_each_share(first.dim_, [&](Share share) { add(share.count, first.load(share), others.load(share)...); });
    return lane().sum({total});
  }

  /// As that of RegisterRow.
  TBE_DETAIL_DEVICE float add_products(float total) const {
    for_each_share(dim_, [&](Share share) {
      const Loaded own = load(share);
      unrolled<chunk / 2>([&](int i) { total = fmaf(own.values[2 * i], own.values[2 * i + 1], total); });
    });
    return total;
  }

 private:
  struct Loaded {
    Floats<chunk> values;
    float* from;
    int count;

    TBE_DETAIL_DEVICE void store() const { Chunk<float, chunk>::nearest(values).store(from, count); }
  };

  TBE_DETAIL_DEVICE Loaded load(Share share) const {
    float* from = values_ + share.column;
    return {Chunk<float, chunk>::load(from, share.count).floats(), from, share.count};
  }

  float* values_;
  int dim_;
};

TBE_CUDA_NAMESPACE_END
