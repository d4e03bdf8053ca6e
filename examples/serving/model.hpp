// The model, which the trainer and the server share. Column 0 of a row is its bias, and the others are its factors:
//
//   stars = dense[0] + user[0] + movie[0] + the sum over d > 0 of dense[d] * user[d] * movie[d]
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <tbe/tbe.hpp>
#include <vector>

#include "serving/data.hpp"

namespace example {

using Trained = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad>;
using Served = tbe::QuantizedBags<std::int64_t>;

constexpr std::size_t dim = 32;

/// The weights outside the tables. They stand in for an engine's dense layers.
using Dense = std::array<float, dim>;

inline tbe::Layout make_layout(std::int64_t capacity) {
  std::vector<tbe::Table> tables{{"user", capacity, dim}, {"movie", capacity, dim}};
  for (tbe::Table& table : tables) table.keys = tbe::Keys{};
  return tbe::Layout(tables);
}

inline std::vector<tbe::RowFormat> served_formats() { return {tbe::RowFormat::int8, tbe::RowFormat::int8}; }

class Model {
 public:
  /// The layout may be a file's, so the features are found by name.
  explicit Model(const tbe::Layout& layout) : user_(layout.find_feature("user")), movie_(layout.find_feature("movie")) {
    if (user_ < 0 || movie_ < 0 || layout.dim_of(user_) != dim || layout.dim_of(movie_) != dim)
      throw std::runtime_error("the checkpoint is not of this program's model");
    user_column_ = static_cast<std::size_t>(layout.column_of(user_));
    movie_column_ = static_cast<std::size_t>(layout.column_of(movie_));
    width_ = static_cast<std::size_t>(layout.total_dim());
  }

  /// The floats that a lookup gives for each sample.
  std::size_t width() const { return width_; }

  void add(const Sample& sample, tbe::BatchBuilder<std::int64_t>& builder) const {
    builder.add(user_, sample.user);
    builder.add(movie_, sample.movie);
    builder.end_sample();
  }

  /// A key that the table lacks reads as zeros, which leaves the mean and the other key's bias.
  float predict(const float* pooled, const Dense& dense) const {
    const float* user = pooled + user_column_;
    const float* movie = pooled + movie_column_;
    float stars = dense[0] + user[0] + movie[0];
    for (std::size_t d = 1; d < dim; ++d) stars += dense[d] * user[d] * movie[d];
    return stars;
  }

  /// For one sample's squared error, with a penalty on large rows: sets `gradient`, and adds to `dense_gradient`.
  void differentiate(const float* pooled, const Dense& dense, float stars, float* gradient,
                     Dense& dense_gradient) const {
    constexpr float l2 = 0.1F;
    const float error = predict(pooled, dense) - stars;
    const float* user = pooled + user_column_;
    const float* movie = pooled + movie_column_;
    for (std::size_t d = 0; d < dim; ++d) {
      gradient[user_column_ + d] = error * (d == 0 ? 1 : dense[d] * movie[d]) + l2 * user[d];
      gradient[movie_column_ + d] = error * (d == 0 ? 1 : dense[d] * user[d]) + l2 * movie[d];
      dense_gradient[d] += error * (d == 0 ? 1 : user[d] * movie[d]);
    }
  }

 private:
  int user_;
  int movie_;
  std::size_t user_column_ = 0;
  std::size_t movie_column_ = 0;
  std::size_t width_ = 0;
};

}  // namespace example
