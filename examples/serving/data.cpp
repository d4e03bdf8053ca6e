#include "serving/data.hpp"

#include <algorithm>
#include <cmath>

#include "common/random.hpp"
#include "movielens/ratings.hpp"

namespace example {
namespace {

std::vector<Sample> read_samples(const std::string& path) {
  const Ratings ratings = read_ratings(path);
  std::vector<Sample> samples;
  samples.reserve(ratings.all.size());
  for (const Rating& rating : ratings.all) {
    samples.push_back({ratings.users.id_of(static_cast<std::size_t>(rating.user)),
                       ratings.movies.id_of(static_cast<std::size_t>(rating.movie)), rating.stars});
  }
  return samples;
}

/// Each id has a bias and a taste. Some movies are so rare that only the held-out part has them.
std::vector<Sample> generate_samples() {
  Random random(2);
  std::vector<Sample> samples(50'000);
  for (Sample& sample : samples) {
    Random user(random.next() % 500);
    Random movie(500 + static_cast<std::uint64_t>(std::pow(3000, random.uniform())));
    sample.user = static_cast<std::int64_t>(user.next() >> 1);
    sample.movie = static_cast<std::int64_t>(movie.next() >> 1);
    const double match = (user.uniform() - 0.5) * (movie.uniform() - 0.5);
    const double stars = 1.5 + user.uniform() + movie.uniform() + 8 * match + random.uniform();
    sample.stars = static_cast<float>(std::clamp(std::round(stars), 1.0, 5.0));
  }
  return samples;
}

}  // namespace

Data load_data(const std::optional<std::string>& path) {
  std::vector<Sample> samples = path ? read_samples(*path) : generate_samples();
  Random(1).shuffle(samples);
  const auto cut = samples.begin() + static_cast<std::ptrdiff_t>(samples.size() / 5);
  Data data{{cut, samples.end()}, {samples.begin(), cut}, 0, {}};

  double sum = 0;
  std::uint64_t digest = 0;
  for (const Sample& sample : data.training) {
    sum += sample.stars;
    for (const std::int64_t part : {sample.user, sample.movie, static_cast<std::int64_t>(sample.stars * 1000)})
      digest = Random(digest ^ static_cast<std::uint64_t>(part)).next();
  }
  data.mean = static_cast<float>(sum / static_cast<double>(data.training.size()));
  data.digest = std::to_string(digest);
  return data;
}

}  // namespace example
