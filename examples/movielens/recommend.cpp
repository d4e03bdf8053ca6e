#include "movielens/recommend.hpp"

#include <algorithm>

namespace example {

std::vector<Rating> recommend(RatingModel& model, const Ratings& ratings, std::int32_t user) {
  constexpr std::size_t most_recommendations = 10;
  // A movie that few have rated can score highly by luck.
  constexpr int fewest_ratings = 10;

  std::vector<int> counts(ratings.movies.size());
  std::vector<bool> seen(ratings.movies.size());
  for (const Rating& rating : ratings.all) {
    const auto movie = static_cast<std::size_t>(rating.movie);
    ++counts[movie];
    if (rating.user == user) seen[movie] = true;
  }
  std::vector<Rating> candidates;
  for (std::size_t movie = 0; movie < counts.size(); ++movie) {
    if (!seen[movie] && counts[movie] >= fewest_ratings) candidates.push_back({user, static_cast<std::int32_t>(movie)});
  }
  model.predict(candidates);
  std::stable_sort(candidates.begin(), candidates.end(), [](Rating a, Rating b) { return a.stars > b.stars; });
  candidates.resize(std::min(candidates.size(), most_recommendations));
  return candidates;
}

}  // namespace example
