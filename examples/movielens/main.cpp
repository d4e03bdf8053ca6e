// Factorises a matrix of ratings, and scores the result on a random fifth of them.
#include <cmath>
#include <cstdio>

#include "common/batches.hpp"
#include "common/command_line.hpp"
#include "common/progress.hpp"
#include "common/random.hpp"
#include "common/run_main.hpp"
#include "movielens/movies.hpp"
#include "movielens/rating_model.hpp"
#include "movielens/ratings.hpp"
#include "movielens/recommend.hpp"

namespace example {
namespace {

struct Settings {
  std::string ratings_path;
  std::optional<std::string> movies_path;
  std::optional<std::int64_t> user_id;
  std::size_t epochs = 30;
  std::size_t batch_size = 256;
  ModelSettings model;
};

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  const auto set_movies = [&](const std::string& path) { settings.movies_path = path; };
  const auto set_user = [&](const std::string& id) {
    settings.user_id = parse_number<std::int64_t>(id);
    if (!settings.user_id) throw std::runtime_error("--user takes a whole number, not '" + id + "'");
  };
  const Command command{
      "Usage: tbe_movielens [OPTIONS] FILE\n\n"
      "Trains a matrix factorisation on ratings, and prints its RMSE on a random fifth of them.\n"
      "A line of FILE holds a user, a movie, a rating and perhaps a time, with tabs, commas or\n"
      "semicolons between them, as in MovieLens's u.data and ratings.csv.",
      {{"movies", "FILE", "u.item or movies.csv: adds genres, and prints recommendations", set_movies},
       {"user", "ID", "whom to recommend to (default: the first user of FILE)", set_user},
       number_option("dim", "width of a factor", settings.model.dim, {1, 512}),
       number_option("epochs", "passes over the training part", settings.epochs, {1, 1000}),
       number_option("batch-size", "samples in a step", settings.batch_size, {1, 16384}),
       number_option("lr", "learning rate", settings.model.lr, {0, 10}),
       number_option("l2", "penalty on large rows", settings.model.l2, {0, 10}),
       number_option("seed", "seed of the split, the order and the tables", settings.model.seed, {0, UINT32_MAX})}};
  const auto path = parse_command_line(command, argc, argv);
  if (!path) throw std::runtime_error("no ratings file given; see --help");
  if (settings.user_id && !settings.movies_path) throw std::runtime_error("--user needs --movies, for the titles");
  settings.ratings_path = *path;
  return settings;
}

struct Split {
  std::vector<Rating> training;
  std::vector<Rating> held_out;
};

Split hold_out_random_fifth(std::vector<Rating> ratings, Random& random) {
  random.shuffle(ratings);
  const auto cut = ratings.begin() + static_cast<std::ptrdiff_t>(ratings.size() / 5);
  return {{cut, ratings.end()}, {ratings.begin(), cut}};
}

void print_recommendations(RatingModel& model, const Ratings& ratings, const Catalogue& catalogue, std::int32_t user) {
  const std::vector<Rating> picks = recommend(model, ratings, user);
  std::printf("recommended for user %s:%s\n",
              std::to_string(ratings.users.id_of(static_cast<std::size_t>(user))).c_str(),
              picks.empty() ? " nothing, as no unseen movie has enough ratings" : "");
  for (const Rating& pick : picks) {
    std::printf("  %.2f  %s\n", static_cast<double>(model.clamp(pick.stars)),
                catalogue.movies[static_cast<std::size_t>(pick.movie)].title.c_str());
  }
}

void print_errors(RatingModel& model, const std::vector<Rating>& held_out) {
  std::vector<Rating> predicted = held_out;
  model.predict(predicted);
  double constant_squares = 0;
  double model_squares = 0;
  for (std::size_t i = 0; i < held_out.size(); ++i) {
    constant_squares += std::pow(model.mean() - held_out[i].stars, 2);
    model_squares += std::pow(model.clamp(predicted[i].stars) - held_out[i].stars, 2);
  }
  const auto count = static_cast<double>(held_out.size());
  std::printf("RMSE of a constant: %.4f\n", std::sqrt(constant_squares / count));
  std::printf("held-out RMSE: %.4f\n", std::sqrt(model_squares / count));
}

void run(const Settings& settings) {
  const Ratings ratings = read_ratings(settings.ratings_path);
  const Catalogue catalogue = settings.movies_path ? read_movies(*settings.movies_path, ratings.movies)
                                                   : Catalogue{std::vector<Movie>(ratings.movies.size()), {}};
  const std::int64_t user_id = settings.user_id.value_or(ratings.users.id_of(0));
  const auto user = ratings.users.find(user_id);
  if (!user) throw std::runtime_error("user " + std::to_string(user_id) + " is not in " + settings.ratings_path);

  Random random(settings.model.seed);
  auto [training, held_out] = hold_out_random_fifth(ratings.all, random);
  std::printf("%s: %zu users, %zu movies, %zu genres; %zu ratings to train on, %zu held out\n",
              settings.ratings_path.c_str(), ratings.users.size(), ratings.movies.size(), catalogue.genres.size(),
              training.size(), held_out.size());

  RatingModel model(ratings.users.size(), catalogue, training, settings.model);
  Progress progress(settings.epochs * training.size());
  for (std::size_t epoch = 0; epoch < settings.epochs; ++epoch) {
    random.shuffle(training);
    for_each_batch(RatingModel::Samples(training), settings.batch_size, [&](RatingModel::Samples batch) {
      model.train(batch);
      progress.advance(batch.size());
    });
  }
  progress.finish();

  if (settings.movies_path) print_recommendations(model, ratings, catalogue, *user);
  print_errors(model, held_out);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::run_main("tbe_movielens", [&] { example::run(example::parse_settings(argc, argv)); });
}
