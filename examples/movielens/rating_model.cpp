#include "movielens/rating_model.hpp"

#include <algorithm>

#include "common/batches.hpp"

namespace example {
namespace {

constexpr float initial_range = 0.05F;
constexpr std::size_t prediction_batch_size = 4096;

tbe::Layout make_layout(std::size_t users, const Catalogue& catalogue, int dim) {
  const std::size_t movies = catalogue.movies.size();
  const std::size_t genres = catalogue.genres.size();
  return tbe::Layout({{"user", users, dim},
                      {"movie", movies, dim},
                      {"genre", genres, dim},
                      {"user_bias", users, 1},
                      {"movie_bias", movies, 1},
                      {"genre_bias", genres, 1}});
}

/// One sample's row of the output, or of its gradient, in the order of the layout.
template <class Value>
struct Parts {
  Parts(Value* row, std::size_t dim) : user(row), movie(row + dim), genres(row + 2 * dim), biases(row + 3 * dim, 3) {}

  Value* user;
  Value* movie;
  Value* genres;
  tbe::Span<Value> biases;
};

tbe::RowwiseAdagrad make_optimizer(float lr) {
  tbe::RowwiseAdagrad adagrad;
  adagrad.lr = lr;
  // With the usual tiny eps, a movie's first rating would move its row by a full step.
  adagrad.eps = 1.0F;
  return adagrad;
}

}  // namespace

RatingModel::RatingModel(std::size_t users, const Catalogue& catalogue, Samples training, const ModelSettings& settings)
    : catalogue_(catalogue),
      dim_(static_cast<std::size_t>(settings.dim)),
      l2_(settings.l2),
      lowest_(training[0].stars),
      highest_(training[0].stars),
      tables_(make_layout(users, catalogue, settings.dim), make_optimizer(settings.lr),
              tbe::TrainingOptions{tbe::Bounds::fail, settings.seed, {}}) {
  tables_.initialize(tbe::Uniform{-initial_range, initial_range});
  double sum = 0;
  for (const Rating& rating : training) {
    sum += rating.stars;
    lowest_ = std::min(lowest_, rating.stars);
    highest_ = std::max(highest_, rating.stars);
  }
  mean_ = static_cast<float>(sum / static_cast<double>(training.size()));
}

void RatingModel::train(Samples batch) {
  const tbe::Batch<std::int32_t> ids = look_up(batch);
  const std::size_t width = pooled_.size() / batch.size();
  gradient_.resize(pooled_.size());
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    const Parts value(&pooled_[sample * width], dim_);
    const Parts slope(&gradient_[sample * width], dim_);
    const float error = score(&pooled_[sample * width]) - batch[sample].stars;
    for (std::size_t d = 0; d < dim_; ++d) {
      slope.user[d] = error * (value.movie[d] + value.genres[d]);
      slope.movie[d] = slope.genres[d] = error * value.user[d];
    }
    std::fill(slope.biases.begin(), slope.biases.end(), error);
  }
  // The optimizer's own weight decay acts once a step. This acts once a rating, whatever the batch size.
  for (std::size_t i = 0; i < gradient_.size(); ++i) gradient_[i] += l2_ * pooled_[i];
  tables_.backward(ids, gradient_);
}

void RatingModel::predict(std::vector<Rating>& pairs) {
  for_each_batch(tbe::Span(pairs), prediction_batch_size, [&](tbe::Span<Rating> batch) {
    look_up(batch);
    const std::size_t width = pooled_.size() / batch.size();
    for (std::size_t sample = 0; sample < batch.size(); ++sample) batch[sample].stars = score(&pooled_[sample * width]);
  });
}

float RatingModel::clamp(float stars) const { return std::clamp(stars, lowest_, highest_); }

tbe::Batch<std::int32_t> RatingModel::look_up(Samples batch) {
  indices_.clear();
  offsets_.assign(1, 0);
  const auto add_bag = [&](tbe::Span<const std::int32_t> ids) {
    for (const std::int32_t id : ids) indices_.push_back(id);
    offsets_.push_back(static_cast<std::int32_t>(indices_.size()));
  };
  // Bags go feature by feature: the three wide tables, and then the same ids for the three biases.
  for (int round = 0; round < 2; ++round) {
    for (const Rating& rating : batch) add_bag({&rating.user, 1});
    for (const Rating& rating : batch) add_bag({&rating.movie, 1});
    for (const Rating& rating : batch) add_bag(catalogue_.movies[static_cast<std::size_t>(rating.movie)].genres);
  }
  const tbe::Batch<std::int32_t> ids{indices_, offsets_};
  pooled_.resize(tables_.output_shape(ids).size());
  tables_.forward(ids, pooled_);
  return ids;
}

float RatingModel::score(const float* row) const {
  const Parts value(row, dim_);
  float stars = mean_;
  for (const float bias : value.biases) stars += bias;
  for (std::size_t d = 0; d < dim_; ++d) stars += value.user[d] * (value.movie[d] + value.genres[d]);
  return stars;
}

}  // namespace example
