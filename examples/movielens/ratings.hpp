// Ratings in MovieLens's formats, with users and movies numbered from zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace example {

/// Gives ids table rows in the order they are first met, so that a huge id does not need a huge table.
class Numbering {
 public:
  std::int32_t add(std::int64_t id);
  std::optional<std::int32_t> find(std::int64_t id) const;
  std::int64_t id_of(std::size_t row) const { return ids_[row]; }
  std::size_t size() const { return ids_.size(); }

 private:
  std::unordered_map<std::int64_t, std::int32_t> rows_;
  std::vector<std::int64_t> ids_;
};

struct Rating {
  std::int32_t user = 0;
  std::int32_t movie = 0;
  float stars = 0;
};

struct Ratings {
  Numbering users;
  Numbering movies;
  std::vector<Rating> all;
};

/// Lines of a user, a movie, a rating from 0 to 10 and perhaps a time. At least five.
Ratings read_ratings(const std::string& path);

}  // namespace example
