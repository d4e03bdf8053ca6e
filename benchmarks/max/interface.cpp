// The C interface through which compare_max.py drives tbe, on one thread.
#include <cstdint>
#include <optional>
#include <tbe/tbe.hpp>
#include <vector>

/// Tables of one size, a feature for each, and a batch.
struct Problem {
  std::int64_t tables;
  std::int64_t rows;
  std::int64_t dim;
  std::int64_t samples;
  const std::int64_t* indices;
  const std::int64_t* offsets;
  float* weights;  // Of all tables, end to end.
  float* values;   // The output, or its gradient.

  tbe::Layout layout() const {
    return tbe::Layout(std::vector(static_cast<std::size_t>(tables), tbe::Table{"table", rows, dim}));
  }
  tbe::Batch<std::int64_t> batch() const {
    return {{indices, offsets[tables * samples]}, tbe::Span(offsets, tables * samples + 1)};
  }
  tbe::Span<float> table(int number) const { return {weights + number * rows * dim, rows * dim}; }
  tbe::MatrixView<float> matrix() const { return {values, samples, tables * dim}; }
};

namespace {

std::optional<tbe::EmbeddingBags<std::int64_t, float, tbe::Sgd, tbe::Max>> trainer;
std::optional<tbe::QuantizedBags<std::int64_t, tbe::Max>> server;

}  // namespace

extern "C" {

void make_trainer(const Problem* problem, float lr) {
  trainer.emplace(problem->layout(), tbe::Sgd{lr}, tbe::Cpu(1));
  for (int table = 0; table < problem->tables; ++table) trainer->write_rows(table, 0, problem->table(table));
}

void read_trainer(const Problem* problem) {
  for (int table = 0; table < problem->tables; ++table) trainer.value().read_rows(table, 0, problem->table(table));
}

void forward(const Problem* problem) { trainer.value().forward(problem->batch(), problem->matrix()); }

void backward(const Problem* problem) { trainer.value().backward(problem->batch(), problem->matrix()); }

/// Replaces the weights by what they decode to.
void make_server(const Problem* problem, int bits) {
  const tbe::RowFormat format = bits == 8 ? tbe::RowFormat::int8 : tbe::RowFormat::int4;
  server.emplace(problem->layout(), std::vector(static_cast<std::size_t>(problem->tables), format), tbe::Cpu(1));
  for (int table = 0; table < problem->tables; ++table) {
    server->write_rows(table, 0, problem->table(table));
    server->read_rows(table, 0, problem->table(table));
  }
}

void serve(const Problem* problem) { server.value().forward(problem->batch(), problem->matrix()); }
}
