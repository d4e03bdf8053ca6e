// What Python hands to the compiled code. interface.py has the same structs, field for field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <tbe/core/limits.hpp>
#include <tbe/core/matrix_view.hpp>
#include <tbe/core/span.hpp>

namespace tbe_torch {

/// A view of a tensor. A flat one is one row.
struct Array {
  void* data;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t stride;

  template <class T>
  tbe::Span<T> span() const {
    return {static_cast<T*>(data), rows * cols};
  }

  template <class T>
  tbe::MatrixView<T> matrix() const {
    return {static_cast<T*>(data), rows, cols, stride};
  }
};

/// Where a call runs.
struct On {
  void* stream;
  int threads;
  /// Whether to fetch the faults of earlier calls, which a graph cannot capture.
  int polls;
};

/// The tensors that hold a module's part of the step record. Each may be null.
struct Scalars {
  std::int64_t* step;
  std::int64_t* seed;
  float* lr;
  float* max_counter;
  double* decay_clocks;  ///< For each table, the three numbers of its tbe::DecayClock.
};

struct OptimizerChoice {
  /// Its place in the list that the code was compiled for.
  int type;
  /// A value for each of that type's settings, or NaN for its default.
  const double* settings;
};

struct Slot {
  const char* name;
  float initial;
  int per_weight;
  int marks_decay;  ///< It is the optimizer's `decay_slot`.
};

struct SlotsCall {
  OptimizerChoice optimizer;
  int count;
  Slot slots[tbe::limits::state_slots];
};

struct TableDescription {
  const char* name;
  std::int64_t dim;
  std::int64_t padding_row;
  std::int64_t id;
  std::int64_t first_row;
  std::int64_t cache_rows;
  int placement;
  int format;
  /// 0 for a table without keys.
  int admit_after;
  int eviction;
  std::int64_t evict_after;
  float low;  ///< NaN for the default start.
  float high;
  float rate_factor;
  OptimizerChoice optimizer;
  Array weights;
  Array state[tbe::limits::state_slots];
  Array changed;
  Array index;
};

struct Description {
  Array tables;    ///< TableDescription
  Array features;  ///< int
  /// For each feature: one of the constants below, or the length of a padded sequence.
  Array poolings;
  int tracks_changes;
  int rounding;
  float max_gradient;
  int allow_not_finite;
  On on;
  void* owner;  ///< Receives the new owner.
};

inline constexpr int sum_pooling = 0;
inline constexpr int mean_pooling = -1;
inline constexpr int max_pooling = -2;

/// It is flat, since every step fills one in.
struct LookupCall {
  const void* indices;
  std::int64_t index_count;
  const void* offsets;
  std::int64_t offset_count;
  const float* weights;
  const std::int32_t* sizes;
  std::int64_t size_count;
  int ranks;  ///< 0 for a fixed batch.
  int offsets_are_64_bit;
  int bounds;
  Array values;  ///< The output, or its gradient.
  On on;
  Scalars scalars;
  float* weight_gradient;
};

/// A compact tbe::SparseGradient.
struct Gradient {
  Array tables;
  Array rows;
  Array starts;
  Array values;
  Array marks;  ///< Empty unless a table has keys.
  std::int32_t* count;
};

struct GradientsCall {
  Array gradients;  ///< Gradient
  /// Receives the sizes of the latest result, or is the memory to copy that to.
  Gradient result;
  Array dense;
  On on;
  Scalars scalars;
};

struct RowsCall {
  Array tables;
  Array rows;
  Array values;
  int reset_state;
  On on;
  Scalars scalars;
};

struct TableCall {
  int table;
  std::int64_t first_row;
  Array values;
  On on;
  Scalars scalars;
};

struct KeysCall {
  int table;
  /// On the host: a table's `key_state` or its counts. Reading the state sets `cols`, and fills it only if it had that
  /// many.
  Array words;
  On on;
};

struct FileCall {
  Array paths;    ///< const char*
  Array formats;  ///< For a delta: int, table by table for each path.
  Array total_rows;
  int weights_only;
  int allow_other_settings;
  int partial;
  int ignore_checksums;
  std::int64_t* history;  ///< The version, the identity and the step, on the host. It is read and written.
  /// Is told each range of rows that a load left out.
  void (*left_out)(const char* name, int table, std::int64_t first_row, std::int64_t rows);
  On on;
  Scalars scalars;
};

struct PermuteCall {
  Array widths;  ///< int, as are the next three.
  Array input_blocks;
  Array order;
  Array output_blocks;
  int backward;
  Array sources;  ///< Array, as is the next.
  Array targets;
  On on;
};

/// Runs a function for Python, which takes a text as an error. The text lasts until the thread's next error.
template <class Self, class Call>
const char* run_for_python(void (*function)(Self*, Call&), void* self, void* call) noexcept {
  try {
    function(static_cast<Self*>(self), *static_cast<Call*>(call));
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    message = error.what();
    return message.c_str();
  }
}

}  // namespace tbe_torch

/// build.py writes one of these for each function of each type.
#define TBE_TORCH_EXPORT(name, ...)                                                            \
  extern "C" __attribute__((visibility("default"))) const char* name(void* self, void* call) { \
    return tbe_torch::run_for_python(__VA_ARGS__, self, call);                                 \
  }
