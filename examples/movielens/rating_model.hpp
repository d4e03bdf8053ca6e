// Matrix factorisation with biases and genres.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <vector>

#include "movielens/movies.hpp"
#include "movielens/ratings.hpp"

namespace example {

struct ModelSettings {
  int dim = 32;
  float lr = 0.1F;
  /// The weight of the penalty on each row that a rating uses.
  float l2 = 0.1F;
  std::uint64_t seed = 1;
};

/// stars = mean + user's bias + movie's bias + genres' bias + user . (movie + genres)
///
/// The genres of a movie are one bag, pooled to their mean. Without genres the bag is empty, and pools to zero.
class RatingModel {
 public:
  using Samples = tbe::Span<const Rating>;

  /// `catalogue` must outlive the model. `training` gives the mean and the range of a rating.
  RatingModel(std::size_t users, const Catalogue& catalogue, Samples training, const ModelSettings& settings);

  float mean() const { return mean_; }

  /// One step on the squared error.
  void train(Samples batch);
  /// Sets the stars of each of `pairs` to the prediction, which may lie outside the range.
  void predict(std::vector<Rating>& pairs);
  /// The nearest rating within the range of those trained on.
  float clamp(float stars) const;

 private:
  /// Fills `pooled_`, and returns views of the ids it used.
  tbe::Batch<std::int32_t> look_up(Samples batch);
  float score(const float* row) const;

  const Catalogue& catalogue_;
  std::size_t dim_;
  float l2_;
  float mean_ = 0;
  float lowest_ = 0;
  float highest_ = 0;
  // The mean of one row is that row, so users and movies can share an owner with the genres.
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Mean> tables_;
  std::vector<std::int32_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> pooled_;
  std::vector<float> gradient_;
};

}  // namespace example
