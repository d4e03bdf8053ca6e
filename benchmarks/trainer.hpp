// A model with its batches, ready to be timed. Each backend's `make_trainer` is compiled once, for both benchmarks.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "workloads.hpp"

namespace bench {

struct Setup {
  std::string workload = "default";
  /// "adagrad" is fp32, int64 ids and row-wise Adagrad. The others name what differs from it: "sgd", "own_sgd",
  /// "adam", "fp16" (tables), and "mixed" (fp16 tables, bf16 output, int32 ids).
  std::string variant = "adagrad";
  int threads = 1;
  std::string isa = "best";
};

/// A table's memory.
struct TableBytes {
  std::byte* data;
  std::size_t row_bytes;
};

class Trainer {
 public:
  explicit Trainer(const Setup& setup) : workload(workload_named(setup.workload)), batches(make_batches(workload)) {}
  virtual ~Trainer() = default;

  /// These two only queue work on a device that runs behind the host.
  virtual void forward(int batch) = 0;
  virtual void backward(int batch) = 0;
  virtual void synchronize() = 0;

  virtual std::vector<float> output() = 0;
  virtual std::size_t output_bytes() const = 0;
  virtual void read_table(int table, float* values) = 0;
  virtual TableBytes table_bytes(int table) = 0;

  /// The gradient's values.
  static float gradient_at(std::size_t element) {
    return static_cast<float>(static_cast<int>(element % 17) - 8) / 1024;
  }

  const Workload workload;
  const std::vector<HostBatch> batches;
};

std::unique_ptr<Trainer> make_trainer(const Setup& setup);

}  // namespace bench
