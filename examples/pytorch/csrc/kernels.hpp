// The border between the operators, which include PyTorch, and the kernels, which do not. Everything here throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tbe/core/batch.hpp>
#include <tbe/core/matrix_view.hpp>
#include <tbe/core/pooled_permutation.hpp>
#include <tbe/cpu/threads.hpp>
#include <vector>

#include "optimizer.hpp"

namespace tbe_torch {

/// A view of a tensor. A flat one is one row.
struct Array {
  void* data = nullptr;
  std::string_view type;  // Its tbe::tag_of.
  tbe::Shape shape;
  std::int64_t stride = 0;

  template <class T>
  tbe::Span<T> span() const {
    return {static_cast<T*>(data), shape.size()};
  }

  template <class T>
  tbe::MatrixView<T> matrix() const {
    return {static_cast<T*>(data), shape.rows, shape.cols, stride};
  }
};

struct Tables {
  std::vector<Array> weights;  // At least one, and all of one type.
  std::vector<Array> state;    // Table by table, then slot by slot.
  std::vector<int> features;
};

struct Batch {
  Array indices;
  tbe::Offsets offsets;
  tbe::Span<const float> weights;
  std::optional<std::vector<std::int32_t>> sizes;
  int ranks = 1;
  std::string pooling;
  tbe::Bounds bounds = tbe::Bounds::fail;
};

/// The pointers are into the device's memory.
struct Training {
  Optimizer optimizer;
  std::int64_t* step = nullptr;
  const std::int64_t* seed = nullptr;
  const float* lr = nullptr;
};

struct NewRows {
  tbe::Span<const std::int32_t> tables;
  Array rows;
  tbe::Span<const float> values;
  std::vector<float> initial_state;  // For each slot of `Tables::state`.
};

struct Permute {
  tbe::PooledPermutation permutation;
  bool backward = false;
  std::vector<Array> sources;  // At least one, and all of one type.
  std::vector<Array> targets;
};

/// Gives device memory that lasts until the operator's work has run.
using Allocate = std::function<tbe::Span<std::byte>(std::size_t bytes)>;

struct OnCpu {
  Allocate allocate;
  int threads;
  tbe::ParallelFor parallel_for;
};

struct OnCuda {
  Allocate allocate;
  void* stream;
};

/// Defined in lookups.hpp, and compiled once for each device.
template <class On>
struct Lookups {
  On on;

  /// `make_output` is given the shape once the sizes have been checked.
  void forward(const Tables& tables, const Batch& batch, const std::function<float*(tbe::Shape)>& make_output) const;
  void weight_gradient(const Tables& tables, const Batch& batch, const Array& gradient, tbe::Span<float> result) const;
  void permute(const Permute& call) const;
};

/// Defined in updates.hpp, likewise.
template <class On>
struct Updates {
  On on;

  void backward(const Tables& tables, const Batch& batch, const Array& gradient, const Training& training) const;
  void update_rows(const Tables& tables, const NewRows& rows) const;
};

}  // namespace tbe_torch
