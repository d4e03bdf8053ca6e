#include "movielens/movies.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "common/numbers.hpp"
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

/// Nothing if `text` is not in that encoding.
std::optional<std::string> utf8_from(const char* encoding, std::string text) {
  std::string utf8(2 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  std::size_t unread = text.size();
  std::size_t room = utf8.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw std::runtime_error(std::string("iconv cannot read ") + encoding);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) return std::nullopt;
  return utf8.substr(0, utf8.size() - room);
}

/// Text is UTF-8, except that GroupLens publishes u.item in Latin-1.
std::string read_text(const RecordReader& reader, const Column& column, bool is_u_item) {
  const std::string text(reader.text(column));
  if (const auto utf8 = utf8_from("UTF-8", text)) return *utf8;
  if (!is_u_item) reader.fail(column.name + " is not UTF-8: save the file as UTF-8");
  // Latin-1 has no letters in this range, and other encodings have.
  if (std::any_of(text.begin(), text.end(), [](char byte) { return (byte & 0xe0) == 0x80; }))
    reader.fail(column.name + " is neither UTF-8 nor Latin-1: save the file as UTF-8");
  return utf8_from("ISO-8859-1", text).value_or(text);
}

/// The movie, its title, and then either the list of genres or a flag for each.
std::vector<Column> find_movie_columns(RecordReader& reader) {
  std::vector<Column> listed{{0, "movieId", {"movie", "itemId", "item", "id"}},
                             {1, "title", {"movieTitle", "name"}},
                             {2, "genres", {"genre"}}};
  std::vector<Column> flagged{listed[0], listed[1]};
  for (const char* genre : flagged_genres) flagged.push_back({first_flag + flagged.size() - 2, genre});
  if (reader.has_names()) {
    std::vector<Column>& columns = reader.names(flagged.back()) && !reader.names(listed.back()) ? flagged : listed;
    reader.require(columns);
    return columns;
  }
  if (reader.has_fields(fields_with_flags)) return flagged;
  if (reader.has_fields(fields_with_list)) return listed;
  reader.fail("expected 3 fields, as in movies.csv, or 24, as in u.item, but found " +
              std::to_string(reader.field_count()));
}

std::vector<std::string> genres_from_flags(const RecordReader& reader, const std::vector<Column>& columns) {
  std::vector<std::string> genres;
  for (auto flag = columns.begin() + 2; flag != columns.end(); ++flag) {
    if (reader.flag(*flag)) genres.push_back(flag->name);
  }
  return genres;
}

std::vector<std::string> genres_from_list(const RecordReader& reader, const Column& column) {
  if (parse_number<double>(reader.text(column)))
    reader.reject(column, "names joined by |; is this the list of movies?");
  std::vector<std::string> genres;
  std::istringstream stream(read_text(reader, column, false));
  for (std::string genre; std::getline(stream, genre, '|');) {
    if (!genre.empty() && genre != "(no genres listed)") genres.push_back(genre);
  }
  return genres;
}

}  // namespace

Catalogue read_movies(const std::string& path, const Numbering& rated) {
  RecordReader reader(path);
  const std::vector<Column> columns = find_movie_columns(reader);
  const bool has_flags = columns.size() > fields_with_list;
  const Column& id = columns[0];
  const Column& title = columns[1];

  Catalogue catalogue{std::vector<Movie>(rated.size()), {}};
  std::unordered_map<std::string, std::int32_t> genre_rows;
  do {
    const auto row = rated.find(reader.integer(id));
    const auto genres = has_flags ? genres_from_flags(reader, columns) : genres_from_list(reader, columns[2]);
    if (reader.text(title).empty()) reader.fail("the title is empty");
    if (!row) continue;
    Movie& movie = catalogue.movies[static_cast<std::size_t>(*row)];
    if (!movie.title.empty()) reader.fail("movie " + std::string(reader.text(id)) + " is listed twice");
    movie.title = read_text(reader, title, has_flags);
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
