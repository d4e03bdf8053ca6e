// A batch and a model's settings as plain host values, which both the library and the reference are given.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tbe/core/batch.hpp>
#include <tbe/core/records.hpp>
#include <utility>
#include <vector>

namespace test {

using Floats = std::vector<float>;
using Ints = std::vector<std::int64_t>;

struct Input {
  Ints indices;
  Ints offsets;
  Floats weights;
  std::vector<std::int32_t> weights_require_grad;
  std::vector<std::int32_t> sizes;
  int ranks = 0;  // 0 for a fixed batch
  Ints block_offsets;
  bool wide_offsets = false;
  std::optional<tbe::Bounds> bounds;

  Input() = default;
  Input(Ints ids, Ints bag_offsets, Floats id_weights = {})
      : indices(std::move(ids)), offsets(std::move(bag_offsets)), weights(std::move(id_weights)) {}
};

/// The settings of every optimizer. Each takes those that it has.
struct Settings {
  float lr = 0.1F;
  float eps = 1e-8F;
  float weight_decay = 0;
  bool decoupled = false;
  float max_norm = 0;
  float initial_accumulator = 0;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  bool rowwise_bias_correction = false;
  float momentum = 0.9F;
  float eta = 0.001F;
  float ema_beta = 0.99F;
  float ar_alpha = 0;
  float min_shrinkage = 0.1F;
  float beta = 1;
  float l1 = 0;
  float l2 = 0;
  float norm_share = 0.1F;
  float lower_bound = 0;
  bool adagradw = false;
  int counter_halflife = -1;
  int first_step = 0;  // adjustment_iter or start_iter
  int rate_mode = -1;  // As FBGEMM numbers them.
  float adjustment_ub = 1;
  float tail_id_threshold = 0;
  bool threshold_is_ratio = false;
  int max_counter_update_freq = 2;
};

/// One feature's pooling.
struct Pooled {
  std::string name;
  int max_length = 0;
  bool ignore_weights = true;
};

/// Names a compiled model. They differ from this default in one policy at a time.
struct Spec {
  std::string pooling = "sum";
  std::string optimizer = "sgd";
  std::string index = "int32";
  std::string table = "fp32";
  std::string values = "fp32";  // Of the output and the gradient.
  std::string tuning = "default";
  std::vector<Pooled> poolings;  // Of each feature, if `pooling` is "mixed".
  Settings settings;
  tbe::Bounds bounds = tbe::Bounds::fail;
  std::uint64_t seed = 0;
  /// On the CPU the number of threads, and whether they come from a `parallel_for`.
  int threads = 1;
  bool own_threads = false;

  std::string name() const {
    return pooling + " " + optimizer + " " + index + " " + table + " " + values + " " + tuning;
  }

  template <class T, class Value>
  Spec with(T Spec::*member, const Value& value) const {
    Spec changed = *this;
    changed.*member = value;
    return changed;
  }
};

inline Spec pooled_by(const std::string& pooling) { return Spec{}.with(&Spec::pooling, pooling); }
inline Spec trained_by(const std::string& optimizer) { return Spec{}.with(&Spec::optimizer, optimizer); }
inline Spec mixing(const std::vector<Pooled>& poolings) {
  return trained_by("rowwise_adagrad").with(&Spec::pooling, "mixed").with(&Spec::poolings, poolings);
}

inline Spec stored_as(const std::string& table) { return Spec{}.with(&Spec::table, table); }

/// A change to the step record. Only the members that are set are changed.
struct Control {
  std::optional<std::int64_t> step;
  std::optional<std::uint64_t> seed;
  std::optional<float> lr;
  std::optional<float> gradient_scale;
  std::optional<float> max_gradient;
  std::optional<tbe::Rounding> rounding;
  int table = 0;
  std::optional<float> rate_factor;
  std::optional<bool> allow_not_finite;
  std::optional<bool> frozen;

  template <class T, class Value>
  static Control of(std::optional<T> Control::*member, Value value, int table = 0) {
    Control control;
    control.*member = static_cast<T>(value);
    control.table = table;
    return control;
  }
};

/// The entries of a sparse gradient, and its count.
struct Entries {
  std::vector<std::int32_t> tables;
  Ints rows;
  Floats values;
  std::int32_t count = 0;
};

}  // namespace test
