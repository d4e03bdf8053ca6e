// The titles and genres of movies.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "movielens/ratings.hpp"

namespace example {

struct Movie {
  std::string title;
  /// Indices into `Catalogue::genres`.
  std::vector<std::int32_t> genres;
};

struct Catalogue {
  /// One for each rated movie, by row.
  std::vector<Movie> movies;
  std::vector<std::string> genres;
};

/// Reads u.item or movies.csv, which must list every movie of `rated`.
Catalogue read_movies(const std::string& path, const Numbering& rated);

}  // namespace example
