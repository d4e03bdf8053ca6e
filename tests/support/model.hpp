// An EmbeddingBags of any type on any device, behind host vectors. The suite is compiled once against this, and each
// type once for each backend.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tbe/core/distribution.hpp>
#include <tbe/core/layout.hpp>
#include <tbe/core/matrix_view.hpp>
#include <tbe/core/records.hpp>
#include <tbe/core/status.hpp>

#include "input.hpp"

namespace test {

/// Calls that return a Status wait for the device, and so report its faults too.
class Model {
 public:
  virtual ~Model() = default;

  virtual const tbe::Layout& layout() const = 0;
  virtual tbe::Status set_pooling(int feature, const Pooled& pooled) = 0;
  virtual tbe::Status output_shape(const Input& input, tbe::Shape& shape) = 0;
  /// `output` goes to the device and back, so what the call does not write keeps its value.
  virtual tbe::Status forward(const Input& input, Floats& output) = 0;
  virtual tbe::Status weight_gradient(const Input& input, const Floats& gradient, Floats& output) = 0;
  virtual tbe::Status backward(const Input& input, const Floats& gradient) = 0;
  /// The input's memory is freed before `plan` returns.
  virtual tbe::Status plan(const Input& input, int slot) = 0;
  virtual tbe::Status prefetch(const Input& input, int slot) = 0;
  virtual tbe::Status forward(int slot, Floats& output) = 0;
  virtual tbe::Status backward(int slot, const Floats& gradient) = 0;

  /// Sparse gradients are kept in numbered slots, as plans are.
  virtual tbe::Status sparse_backward(const Input& input, const Floats& gradient, int slot) = 0;
  virtual Entries entries(int slot) = 0;
  virtual tbe::Status apply(const std::vector<int>& slots) = 0;
  virtual tbe::Status apply_entries(const Entries& entries) = 0;
  virtual tbe::Status merge(const std::vector<int>& slots, int result) = 0;
  virtual tbe::Status to_dense(const std::vector<int>& slots, Floats& dense) = 0;
  /// Returns the factor that was applied.
  virtual float clip_by_norm(int slot, float max_norm, float other_squares) = 0;

  virtual tbe::Status change(const Control& control) = 0;
  virtual tbe::Status skip_if_not_finite(const Floats& gradient) = 0;

  virtual tbe::Status write_rows(int table, std::int64_t first_row, const Floats& values) = 0;
  virtual tbe::Status read_rows(int table, std::int64_t first_row, Floats& values) = 0;
  virtual tbe::Status initialize(float low, float high) = 0;
  virtual tbe::Status initialize_each(const std::vector<tbe::Distribution>& values) = 0;
  virtual tbe::Status initialize_rows(const Ints& tables, const Ints& rows, const tbe::Distribution& values) = 0;
  virtual tbe::Status update_rows(const Ints& tables, const Ints& rows, const Floats& values) = 0;
  virtual Floats stored_weights(int table) = 0;
  virtual Floats state(int table, int slot) = 0;
  virtual void set_state(int table, int slot, const Floats& values) = 0;
  virtual tbe::StepRecord step_record() = 0;
  virtual tbe::SkippedIds skipped_ids() = 0;
};

using ModelFactory = std::function<std::unique_ptr<Model>(const tbe::Layout&, const Spec&)>;

/// By `Spec::name`.
std::map<std::string, ModelFactory>& compiled_models();

/// Throws tbe::Error as the owner's constructor does.
inline std::unique_ptr<Model> make_model(const tbe::Layout& layout, const Spec& spec = {}) {
  return compiled_models().at(spec.name())(layout, spec);
}

/// Defined by each backend. Empty if its device can be used.
std::string why_unavailable();

}  // namespace test
