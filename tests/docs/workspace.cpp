// Holds the table of sizes in docs/use.md to what Meta gives.
#include <fstream>
#include <sstream>

#include "context.hpp"

namespace docs::workspace {

/// The cells that follow the first in that row of the section Workspace.
std::vector<std::string> row_named(const std::string& name) {
  std::ifstream page(TBE_TEST_DOCS "/use.md");
  const std::string start = "| " + name + " |";
  std::string line;
  while (std::getline(page, line) && line != "## Workspace") {
  }
  while (std::getline(page, line) && line.rfind(start, 0) != 0) {
  }
  REQUIRE(page);
  std::istringstream rest(line.substr(start.size()));
  std::vector<std::string> cells;
  for (std::string cell; std::getline(rest, cell, '|');) cells.push_back(cell);
  return cells;
}

/// The value of a cell such as "50, or 8 + 4 × `dim`".
double value_of(const std::string& cell, int dim) {
  const std::size_t second = cell.find(", or ");
  const double other = second == std::string::npos ? 0 : std::stod(cell);
  std::istringstream terms(second == std::string::npos ? cell : cell.substr(second + 5));
  double sum = 0;
  for (std::string term; std::getline(terms, term, '+');)
    sum += std::stod(term) * (term.find("`dim`") == std::string::npos ? 1 : dim);
  return std::max(sum, other);
}

template <class Pooling>
void check_row(const std::string& name, tbe::Table table) {
  const std::vector<std::string> cells = row_named(name);
  REQUIRE(cells.size() == 4);
  for (const int dim : {16, 128, 1024}) {
    table.dim = dim;
    auto cell = cells.begin();
    for (const tbe::Meta& device : {tbe::Meta::like_cpu(), tbe::Meta::like_cuda()}) {
      INFO(name << ", dim " << dim << ", " << (device.caches_rows() ? "CUDA" : "CPU"));
      const auto bytes = [&](std::int64_t ids, std::int64_t samples) {
        tbe::EmbeddingBags<std::int64_t, float, tbe::Sgd, Pooling, tbe::Meta> bags(tbe::Layout({table}), {}, device);
        bags.reserve({ids, samples});
        return static_cast<double>(bags.workspace_bytes());
      };
      const double for_an_id = value_of(*cell++, dim);
      const double for_a_bag = value_of(*cell++, dim);
      // The stages share their scratch, so each figure shows only where it alone is large. The page rounds up.
      constexpr std::int64_t many = 1 << 20;
      CHECK(std::ceil((bytes(2 * many, 1) - bytes(many, 1)) / many) == for_an_id);
      CHECK(std::ceil((bytes(1, 2 * many) - bytes(1, many)) / many) == for_a_bag);
      for (const std::int64_t length : {1, 20})
        CHECK(bytes(length * many, many) <= bytes(1, 1) + (static_cast<double>(length) * for_an_id + for_a_bag) * many);
    }
  }
}

tbe::Table keyed(tbe::Table table) {
  table.keys = tbe::Keys{};
  return table;
}

tbe::Table cached(tbe::Table table) {
  table.placement = tbe::Placement::cached;
  table.cache_rows = table.rows / 10;
  return table;
}

TEST_CASE("use.md: the workspace's size") {
  const tbe::Table plain{"table", 100'000'000, 1};
  check_row<tbe::Sum>("Plain", plain);
  check_row<tbe::Sum>("Keyed", keyed(plain));
  check_row<tbe::Sum>("Cached", cached(plain));
  check_row<tbe::Sum>("Keyed and cached", keyed(cached(plain)));
  check_row<tbe::Max>("Plain, with `Max`", plain);
  check_row<tbe::Max>("Keyed and cached, with `Max`", keyed(cached(plain)));
}

}  // namespace docs::workspace
