// What Python hands to the compiled code. interface.py has the same structs, and every build checks that they agree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <tbe/buffers.hpp>
#include <tbe/core/limits.hpp>
#include <tbe/core/matrix_view.hpp>
#include <tbe/core/span.hpp>
#include <type_traits>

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

template <class T>
Array array_of(tbe::Span<T> values) {
  const auto size = static_cast<std::int64_t>(values.size());
  return {values.data(), 1, size, size};
}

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
  Scalars scalars;
  /// Optional: a layout whose keyed tables say how new rows start. It then receives the new owner's own.
  const tbe::Layout* layout;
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
  int offsets_are_64_bit;
  int bounds;
  const float* weights;
  const std::int32_t* sizes;
  std::int64_t size_count;
  int ranks;              ///< 0 for a fixed batch.
  tbe::PlanBuffer* plan;  ///< Optional: what `prefetch` fills, and what the other calls take in place of the batch.
  Array values;           ///< The output, or its gradient.
  On on;
  float* weight_gradient;
  tbe::GradientBuffer* result;
};

/// A buffer, or else the arrays of a compact tbe::SparseGradient.
struct Gradient {
  tbe::GradientBuffer* buffer;
  Array tables;
  Array rows;
  Array starts;
  Array values;
  Array marks;  ///< Empty if every entry is to be trained.
  std::int32_t* count;
  int prefetched;
};

struct GradientsCall {
  Array gradients;  ///< Gradient
  On on;
  tbe::GradientBuffer* result;
  Array dense;
};

struct BufferCall {
  void* buffer;
};

struct RowsCall {
  Array tables;
  Array rows;
  Array values;
  int reset_state;
  On on;
};

/// The meaning of `values` is the function's own.
struct TableCall {
  int table;
  Array values;
  On on;
  std::int64_t first_row;
};

struct RanksCall {
  Array keys;
  Array result;
  int ranks;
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

/// The letter by which interface.py describes a field: a real number, an integer, a pointer, or anything else.
template <class T>
inline constexpr char kind_of = std::is_floating_point_v<T> ? 'f'
                                : std::is_integral_v<T>     ? 'i'
                                : std::is_pointer_v<T>      ? 'p'
                                                            : 's';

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

/// kinds.py writes one of these for each function of each type.
#define TBE_TORCH_EXPORT(name, ...)                                                            \
  extern "C" __attribute__((visibility("default"))) const char* name(void* self, void* call) { \
    return tbe_torch::run_for_python(__VA_ARGS__, self, call);                                 \
  }

/// interface.py writes one of these for each field of each struct.
#define TBE_TORCH_FIELD(type, field, offset, bytes, kind)                                                              \
  static_assert(offsetof(tbe_torch::type, field) == (offset) && sizeof(decltype(tbe_torch::type::field)) == (bytes) && \
                    tbe_torch::kind_of<decltype(tbe_torch::type::field)> == (kind),                                    \
                "interface.py and interface.hpp differ in " #type "::" #field);
