// Recommendations from a trained model.
#pragma once

#include <cstdint>
#include <vector>

#include "movielens/rating_model.hpp"
#include "movielens/ratings.hpp"

namespace example {

/// Up to ten movies that the user of this row has not rated, the best first, with their predicted stars.
std::vector<Rating> recommend(RatingModel& model, const Ratings& ratings, std::int32_t user);

}  // namespace example
