// A model with its batches, ready to be timed. Each backend's `make_trainer` is compiled once, for both benchmarks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <tbe/cpu/tuning.hpp>
#include <vector>

#include "workloads.hpp"

namespace bench {

struct Setup {
  std::string workload = "default";
  /// "adagrad" is fp32, int64 ids and row-wise Adagrad. The others name what differs from it: "sgd", "own_sgd",
  /// "adam", "fp16" (tables), "mixed" (fp16 tables, bf16 output, int32 ids) and "managed" (the tables' placement).
  /// "int8", "int4", "int2" and "fp8" are served tables, and keyed_trainer.hpp has those that start with "keyed". On
  /// the CPU there are also those of feature_trainers.hpp, "mean", "bf16" (tables), "delta" and "int8+sequence". On a
  /// GPU there are "sequence", which does not pool; "overlap", which plans beside forward; "clipped"; "cached"; and
  /// "prefetch", which fills the caches a batch ahead. There gpu/cases.py says which may be joined with "+".
  std::string variant = "adagrad";
  int threads = 1;
  std::string isa = "best";
  tbe::ParallelFor parallel_for{};

  bool served() const { return variant == "fp8" || variant.rfind("int", 0) == 0; }
  bool has(const std::string& word) const { return ("+" + variant + "+").find("+" + word + "+") != std::string::npos; }
  /// The word that starts with "keyed", or nothing.
  std::string keyed_word() const {
    const std::size_t start = std::min(variant.find("keyed"), variant.size());
    return variant.substr(start, variant.find('+', start) - start);
  }
  bool keyed() const { return !keyed_word().empty(); }
  tbe::Placement placement() const {
    if (has("cached") || has("prefetch")) return tbe::Placement::cached;
    return has("managed") ? tbe::Placement::managed : tbe::Placement::device;
  }
};

/// A table's memory.
struct TableBytes {
  std::byte* data;
  std::size_t row_bytes;
};

/// What has happened to all the tables so far.
struct Totals {
  std::uint64_t admitted_keys = 0;
  std::uint64_t bytes_to_caches = 0;
};

class Trainer {
 public:
  explicit Trainer(const Setup& setup) : workload(workload_named(setup.workload)), batches(make_batches(workload)) {}
  virtual ~Trainer() = default;

  /// These two only queue work on a device that runs behind the host. For served tables, `backward` is an in-place
  /// update of encoded rows: those of `make_update` with the batch as its seed.
  virtual void forward(int batch) = 0;
  virtual void backward(int batch) = 0;
  virtual void synchronize() = 0;

  virtual std::vector<float> output() = 0;
  virtual std::size_t output_bytes() const = 0;
  virtual void read_table(int table, float* values) = 0;
  virtual TableBytes table_bytes(int table) = 0;
  /// Copies a table as it is stored, to the memory of the host or of the device. Returns when done.
  virtual void copy_table(int table, void* target) = 0;
  virtual Totals totals() { return {}; }

  /// The gradient's values.
  static float gradient_at(std::size_t element) {
    return static_cast<float>(static_cast<int>(element % 17) - 8) / 1024;
  }

  const Workload workload;
  const std::vector<HostBatch> batches;
};

std::unique_ptr<Trainer> make_trainer(const Setup& setup);
/// What that returns for served tables. It is compiled apart.
std::unique_ptr<Trainer> make_server(const Setup& setup);

}  // namespace bench
