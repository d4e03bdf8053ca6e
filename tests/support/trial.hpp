// A model and the reference side by side, and the assertions that the suite shares.
#pragma once

#include <memory>
#include <string>

#include "catch.hpp"
#include "model.hpp"
#include "random.hpp"
#include "reference.hpp"

namespace test {

void require_ok(const tbe::Status& status);
/// The message must contain every one of `words`.
void require_error(const tbe::Status& status, tbe::Code code, const std::vector<std::string>& words);
/// Within `tolerance` times the larger of 1 and the expected value. NaN matches only NaN.
void require_close(const Floats& actual, const Doubles& expected, double tolerance = 2e-5);
void require_same_bits(const Floats& actual, const Floats& expected);

/// What making this model fails with, if anything.
tbe::Status creation(const tbe::Layout& layout, const Spec& spec = {});
/// The output of a lookup into a buffer of NaN.
Floats look_up(Model& model, const Input& input);
Floats rows_of(Model& model, int table);
/// All tables and all their state, end to end.
Floats snapshot(Model& model);

class Trial {
 public:
  /// The tables start with random values.
  explicit Trial(const tbe::Layout& layout, const Spec& spec = {}, std::uint64_t seed = 1);

  Model* operator->() const { return model_.get(); }
  Model& operator*() const { return *model_; }

  void set_table(int table, const Floats& values);
  Floats gradient_for(const Input& input) { return random.values(reference.output_size(input)); }

  void check_forward(const Input& input);
  void check_weight_gradient(const Input& input);
  void check_backward(const Input& input);
  /// Compares tables and state; rows that the reference has not stepped must not have changed by a bit.
  /// The reference then adopts the model's values, so that rounding does not build up over steps.
  void check_tables();
  /// Forward, the weights' gradient where there is one, and backward.
  void check_step(const Input& input);

  Random random;
  Reference reference;

 private:
  Spec spec_;
  std::unique_ptr<Model> model_;
};

}  // namespace test
