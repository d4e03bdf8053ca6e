#include "movielens/movies.hpp"

#include <iconv.h>

#include <array>
#include <sstream>
#include <stdexcept>

#include "common/record_reader.hpp"

namespace example {
namespace {

// movies.csv has an id, a title and a list of genres. u.item has an id, a title, three other fields and these flags.
constexpr std::array flagged_genres{"unknown",   "Action",   "Adventure",   "Animation", "Children's",
                                    "Comedy",    "Crime",    "Documentary", "Drama",     "Fantasy",
                                    "Film-Noir", "Horror",   "Musical",     "Mystery",   "Romance",
                                    "Sci-Fi",    "Thriller", "War",         "Western"};
constexpr std::size_t first_flag = 5;
constexpr std::size_t fields_with_flags = first_flag + flagged_genres.size();
constexpr std::size_t fields_with_list = 3;

std::string utf8_from_latin1(std::string latin1) {
  std::string utf8(2 * latin1.size(), '\0');
  char* from = latin1.data();
  char* to = utf8.data();
  std::size_t unread = latin1.size();
  std::size_t room = utf8.size();
  iconv_t converter = iconv_open("UTF-8", "ISO-8859-1");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw std::runtime_error("iconv cannot convert Latin-1");
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  return utf8.substr(0, utf8.size() - room);
}

std::vector<std::string> genres_from_flags(const RecordReader& reader) {
  std::vector<std::string> genres;
  std::size_t index = first_flag;
  for (const char* genre : flagged_genres) {
    if (reader.flag({index++, genre})) genres.emplace_back(genre);
  }
  return genres;
}

std::vector<std::string> genres_from_list(std::string_view list) {
  std::vector<std::string> genres;
  std::istringstream stream{std::string(list)};
  for (std::string genre; std::getline(stream, genre, '|');) {
    if (!genre.empty() && genre != "(no genres listed)") genres.push_back(genre);
  }
  return genres;
}

}  // namespace

Catalogue read_movies(const std::string& path, const Numbering& rated) {
  RecordReader reader(path);
  const bool has_flags = reader.field_count() == fields_with_flags;
  std::vector<Column> columns{{0, "movieId"}, {1, "title"}, {2, "genres"}};
  if (!has_flags && !reader.locate(columns) && reader.field_count() != fields_with_list) {
    reader.fail("expected 3 fields, as in movies.csv, or 24, as in u.item, but found " +
                std::to_string(reader.field_count()));
  }
  const Column& id = columns[0];
  const Column& title = columns[1];
  const Column& genre_list = columns[2];

  Catalogue catalogue{std::vector<Movie>(rated.size()), {}};
  std::unordered_map<std::string, std::int32_t> genre_rows;
  do {
    const auto row = rated.find(reader.integer(id));
    const auto genres = has_flags ? genres_from_flags(reader) : genres_from_list(reader.text(genre_list));
    if (reader.text(title).empty()) reader.fail("the title is empty");
    if (!row) continue;
    Movie& movie = catalogue.movies[static_cast<std::size_t>(*row)];
    if (!movie.title.empty()) reader.fail("movie " + std::string(reader.text(id)) + " is listed twice");
    movie.title = reader.text(title);
    if (has_flags) movie.title = utf8_from_latin1(movie.title);
    for (const std::string& genre : genres) {
      const auto [entry, is_new] = genre_rows.try_emplace(genre, static_cast<std::int32_t>(genre_rows.size()));
      if (is_new) catalogue.genres.push_back(genre);
      movie.genres.push_back(entry->second);
    }
  } while (reader.next());

  for (std::size_t row = 0; row < rated.size(); ++row) {
    if (catalogue.movies[row].title.empty()) {
      throw std::runtime_error(path + ": movie " + std::to_string(rated.id_of(row)) +
                               " has ratings but is not listed; are the two files from one data set?");
    }
  }
  return catalogue;
}

}  // namespace example
