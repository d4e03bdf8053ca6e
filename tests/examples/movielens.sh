source "$(dirname "$0")/checks.sh"

# Odd users like odd movies and even users even ones, which biases alone cannot learn.
awk "$draw"'
  BEGIN {
    for (user = 1; user <= 100; ++user)
      for (movie = 1; movie <= 100; ++movie)
        if (draw(2)) printf "%d\t%d\t%s\t%d\n", user, movie, (user + movie) % 2 ? "1.5" : "4.5", 880000000 + draw(1000)
  }' >ratings

# write_movies COUNT: the same movies as movies.csv and as u.item, with one or two genres each.
write_movies() {
  awk -v count="$1" 'BEGIN {
    print "movieId,title,genres" >"movies.csv"
    for (movie = 1; movie <= count; ++movie) {
      odd = movie % 2
      drama = movie % 3 == 0
      printf "%d,\"Caf\303\251 \"\"%s\"\", The (%d)\",%s%s\n", movie, odd ? "Odd" : "Even", movie,
        odd ? "Action" : "Comedy", drama ? "|Drama" : "" >"movies.csv"
      printf "%d|Caf\351 \"%s\", The (%d)|01-Jan-1995||url|0|%d|0|0|0|%d|0|0|%d|0|0|0|0|0|0|0|0|0|0\n", movie,
        odd ? "Odd" : "Even", movie, odd, !odd, drama >"u.item"
    }
  }'
}

saved_forms() {
  write_saved_forms ratings 'userId\tmovieId\trating\ttimestamp'
  tr '.' ',' <forms/semicolons >forms/decimal_commas
  cut -f 1-3 ratings >forms/no_times
  awk -v OFS=, 'BEGIN { print "Item_ID:token,user id,Stars" } { print $2, $1, $3 }' ratings >forms/other_names
  same_figure ratings forms/*
}

malformed_lines() {
  with_field ratings 7 3 nan >bad; refuses "bad:7: rating (field 3) is 'nan', but must be a finite number" bad
  with_field ratings 1 3 good >bad; refuses "bad:1: rating" bad
  with_field ratings 8 3 1e30 >bad; refuses "bad:8: rating (field 3) is '1e30', but must be from 0 to 10" bad
  with_field ratings 9 1 99999999999999999999 >bad; refuses "bad:9: userId" bad
  with_field ratings 10 2 "" >bad; refuses "bad:10: movieId" bad
  with_field ratings 11 5 0 >bad; refuses "bad:11: expected 4 fields" bad
  cut -f 1-2 ratings >bad; refuses "bad:1: expected 3 or 4 fields" bad
  { printf 'movieId\tperson\trating\ttimestamp\n' && cat ratings; } >bad; refuses "no column userId" bad
  { printf 'film\tviewer\trating\ttimestamp\n' && cat ratings; } >bad; refuses "no column userId" bad
  { printf 'userId\tmovieId\trating\tRating\n' && cat ratings; } >bad; refuses "more than one column rating" bad
  { printf '0\t1\t2\n' && cut -f 1-3 ratings; } >bad; refuses "bad:1: this line could be a record" bad
  names_titles ratings 'userId\tmovieId\trating\ttimestamp'
}

unusable_files() { refuses_unusable_files ratings; }

command_line() {
  checks_shared_options ratings
  refuses "no ratings file"
  refuses "--user needs --movies" ratings --user 1
}

learns_tastes() {
  run ratings
  holds "$constant > 1.4 && $figure < 0.3"
}

huge_ids() {
  sed 's/^/900000000000000/' ratings >huge
  same_figure ratings huge
}

recommendations() {
  write_movies 100
  run ratings --movies movies.csv --user 2
  printed "recommended for user 2"
  holds "$(grep -c $'Caf\xc3\xa9 "Even", The' out) == 10"
  for movie in $(awk '$1 == 2 { print $2 }' ratings); do
    if grep -qF "($movie)" out; then fail "user 2 has rated movie $movie"; fi
  done
  tail -n +3 out >from_csv
  iconv -f ISO-8859-1 -t UTF-8 u.item >utf8.item
  { printf 'movie id|movie title|release|video|url|unknown|Action|Adventure|Animation|Childrens|Comedy|Crime|' &&
    echo 'Documentary|Drama|Fantasy|Film_Noir|Horror|Musical|Mystery|Romance|Sci_Fi|Thriller|War|Western' &&
    cat u.item; } | awk -F '|' -v OFS='|' '{ last = $24; $24 = $7; $7 = last } 1' >named.item
  for movies in u.item utf8.item named.item; do
    run ratings --movies $movies --user 2
    tail -n +3 out | diff from_csv -
  done
  run ratings --movies u.item
  holds "$(grep -c '"Odd"' out) == 10"
}

genres() {
  # Each movie is rated once, so only its genres tell anything about a held-out one.
  awk 'BEGIN { for (m = 1; m <= 3000; ++m) print m % 5 "," m "," ((m % 5 + m) % 2 ? 1 : 5) }' >once
  write_movies 3000
  run once
  holds "$figure > 1.8"
  run once --movies movies.csv
  holds "$figure < 0.8"
}

bad_movies() {
  write_movies 100
  refuses "user 101 is not in ratings" ratings --movies movies.csv --user 101
  refuses "expected 3 fields, as in movies.csv" ratings --movies ratings
  iconv -f UTF-8 -t CP1252 movies.csv >bad; refuses "bad:2: title is not UTF-8" ratings --movies bad
  iconv -f ISO-8859-1 -t CP850 u.item >bad; refuses "bad:1: title is neither UTF-8 nor Latin-1" ratings --movies bad
  printf 'movieId,imdbId,tmdbId\n1,0114709,862\n' >links; refuses "no column title" ratings --movies links
  sed 1d links >bad; refuses "bad:1: genres (field 3) is '862'" ratings --movies bad
  sed 6d movies.csv >bad; refuses "movie 5 has ratings but is not listed" ratings --movies bad
  sed 6p movies.csv >bad; refuses "bad:7: movie 5 is listed twice" ratings --movies bad
  sed '4s/0$/2/' u.item >bad; refuses "bad:4: Western (field 24) is '2'" ratings --movies bad
}

real_data() {
  for seed in 1 2 3; do
    run "$data/ml-100k/u.data" --seed "$seed"
    holds "$figure <= 0.934"
  done
  run "$data/ml-100k/u.data" --movies "$data/ml-100k/u.item"
  holds "$figure <= 0.934"
  run "$data/ml-latest-small/ratings.csv" --movies "$data/ml-latest-small/movies.csv"
  holds "$figure < $constant - 0.1"
}

"$test_case"
