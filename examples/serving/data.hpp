// The ratings that stand in for an engine's log and for its requests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace example {

/// A rating with the raw ids of its file.
struct Sample {
  std::int64_t user = 0;
  std::int64_t movie = 0;
  float stars = 0;
};

struct Data {
  std::vector<Sample> training;
  std::vector<Sample> held_out;  ///< A random fifth, which is the same in every process.
  float mean = 0;                ///< Of the training part.
  std::string digest;            ///< Tells these ratings from others.
};

/// Reads a file of ratings, or generates some if there is none.
Data load_data(const std::optional<std::string>& path);

}  // namespace example
