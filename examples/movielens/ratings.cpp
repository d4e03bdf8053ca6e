#include "movielens/ratings.hpp"

#include <stdexcept>

#include "common/record_reader.hpp"

namespace example {

std::int32_t Numbering::add(std::int64_t id) {
  const auto [entry, is_new] = rows_.try_emplace(id, static_cast<std::int32_t>(ids_.size()));
  if (is_new) ids_.push_back(id);
  return entry->second;
}

std::optional<std::int32_t> Numbering::find(std::int64_t id) const {
  const auto entry = rows_.find(id);
  if (entry == rows_.end()) return std::nullopt;
  return entry->second;
}

Ratings read_ratings(const std::string& path) {
  RecordReader reader(path);
  std::vector<Column> columns{{0, "userId", {"user", "uid"}},
                              {1, "movieId", {"movie", "itemId", "item", "iid"}},
                              {2, "rating", {"ratings", "stars", "score"}}};
  if (reader.has_names()) {
    reader.require(columns);
  } else if (!reader.has_fields(4) && !reader.has_fields(3)) {
    reader.fail("expected 3 or 4 fields (user, movie, rating and perhaps a time), but found " +
                std::to_string(reader.field_count()));
  }
  const Column& user = columns[0];
  const Column& movie = columns[1];
  const Column& rating = columns[2];

  Ratings ratings;
  do {
    const double stars = reader.number(rating);
    if (stars < 0 || stars > 10) reader.reject(rating, "from 0 to 10");
    ratings.all.push_back({ratings.users.add(reader.integer(user)), ratings.movies.add(reader.integer(movie)),
                           static_cast<float>(stars)});
  } while (reader.next());
  if (ratings.all.size() < 5) {
    throw std::runtime_error(path + ": holding out a fifth takes at least 5 records, but the file has " +
                             std::to_string(ratings.all.size()));
  }
  return ratings;
}

}  // namespace example
