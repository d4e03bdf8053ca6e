// Serves the checkpoint that train_to_serve.py writes: serve FILE USER ITEM...
// It prints the pooled rows of that user's key and of that bag of items.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <tbe/io/checkpoint.hpp>
#include <tbe/tbe.hpp>
#include <vector>

int main(int count, char** arguments) try {
  if (count < 3) {
    std::fputs("usage: serve FILE USER ITEM...\n", stderr);
    return 2;
  }
  tbe::Table users{"user", 1000, 4};
  users.keys = tbe::Keys{};
  const tbe::Layout layout({users, {"item", 50, 4}});
  tbe::QuantizedBags<std::int64_t> server(layout, {tbe::RowFormat::int8, tbe::RowFormat::int8});
  tbe::load(server, arguments[1]);

  std::vector<std::int64_t> ids;
  for (int place = 2; place < count; ++place) ids.push_back(std::stoll(arguments[place]));
  const std::vector<std::int64_t> offsets{0, 1, count - 2};
  std::vector<float> pooled(8);
  server.forward({ids, offsets}, pooled);
  for (const float value : pooled) std::printf("%.9g\n", static_cast<double>(value));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
