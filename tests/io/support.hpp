// Scratch files, a small model, and ways to look at an owner that do not go through a file.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <tbe/io/delta.hpp>
#include <tbe/tbe.hpp>
#include <vector>

#include "../backend/mirror.hpp"
#include "../support/catch.hpp"

namespace test {

using tbe::RowFormat;
template <class On>
using TrainerOn = tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::Adam, tbe::Sum, On>;
template <class On>
using ServerOn = tbe::QuantizedBags<std::int32_t, tbe::Sum, On>;
using Trainer = TrainerOn<Device>;
using Server = ServerOn<Device>;

/// The current folder, while it lasts.
class ScratchFolder {
 public:
  ScratchFolder() {
    REQUIRE(::mkdtemp(path_.data()) != nullptr);
    std::filesystem::current_path(path_);
  }
  ~ScratchFolder() {
    std::filesystem::current_path(before_);
    std::filesystem::remove_all(path_);
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
  std::string path_ = std::filesystem::temp_directory_path() / "tbe-XXXXXX";
};

inline std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void write_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Runs `body` in a process of its own. Returns 0 if it gave true, 1 if not, or minus the signal that killed it.
inline int in_process(const std::function<bool()>& body) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    try {
      ::_exit(body() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

inline long peak_kilobytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

inline void check_refused(const tbe::FileStatus& status, const std::string& cause,
                          tbe::Code code = tbe::Code::bad_file) {
  INFO(status.message() << "\nshould say: " << cause);
  CHECK(status.code() == code);
  CHECK(status.message().find(cause) != std::string::npos);
}

inline tbe::Layout two_tables() { return {{{"user", 100, 4}, {"item", 50, 7}}, {0, 1, 1}}; }

inline tbe::Table shard(tbe::Table table, std::int64_t id, std::int64_t first_row) {
  table.id = id;
  table.first_row = first_row;
  return table;
}

inline tbe::TrainingOptions tracking(std::uint64_t seed = 0) { return {tbe::Bounds::fail, seed, {}, true}; }

/// One step, on a few rows and a gradient that depend on `number`.
inline void train(Trainer& bags, int number) {
  std::vector<std::int64_t> indices;
  for (int feature = 0; feature < bags.layout().feature_count(); ++feature) {
    const std::int64_t rows = bags.layout().table(bags.layout().table_of(feature)).rows;
    for (const std::int64_t id : {0, 7 * number + feature, 13 * number + 5, 31 * number}) indices.push_back(id % rows);
  }
  std::vector<int> offsets;
  for (int offset = 0; offset <= static_cast<int>(indices.size()); offset += 2) offsets.push_back(offset);
  const Mirror<std::int32_t> on_device(indices);
  const Mirror<std::int32_t> bounds(offsets);
  const tbe::Batch<std::int32_t> batch{on_device.span(), bounds.span()};
  std::vector<float> slopes(bags.output_shape(batch).size());
  for (std::size_t i = 0; i < slopes.size(); ++i)
    slopes[i] = static_cast<float>((static_cast<int>(i) * 5 + number) % 11 - 5) / 7;
  const Mirror<float> gradient(slopes);
  bags.backward(batch, gradient.span());
  bags.synchronize();
}

/// Initialised, published and then trained.
inline Trainer trained(int steps, const tbe::Layout& layout = two_tables()) {
  Trainer bags(layout, {}, tracking(0xfedcba9876543210));
  bags.initialize(tbe::Uniform{-1, 1});
  bags.mark_published();
  for (int number = 0; number < steps; ++number) train(bags, number);
  return bags;
}

template <class Bags>
std::vector<float> rows_of(const Bags& bags, int table, std::int64_t first_row, std::int64_t rows) {
  std::vector<float> values(static_cast<std::size_t>(rows * bags.layout().table(table).dim));
  bags.read_rows(table, first_row, values);
  return values;
}

template <class Bags>
std::vector<float> rows_of(const Bags& bags, int table) {
  return rows_of(bags, table, 0, bags.layout().table(table).rows);
}

/// A trainer's rows as a server should have them.
template <class Bags>
std::vector<float> quantized_rows_of(const Bags& bags, int table, RowFormat format, tbe::Fp8Format fp8 = {}) {
  const tbe::RowEncoding encoding{format, bags.layout().table(table).dim, 1, fp8};
  std::vector<float> values = rows_of(bags, table);
  std::vector<std::byte> encoded(static_cast<std::size_t>(bags.layout().table(table).rows * encoding.row_bytes()));
  tbe::check(tbe::encode_rows(encoding, values, encoded));
  tbe::check(tbe::decode_rows(encoding, encoded, values));
  return values;
}

/// The bytes of all that an owner would save.
class Snapshot {
 public:
  template <class On>
  explicit Snapshot(const TrainerOn<On>& bags) : version_(bags.version()) {
    const tbe::StepRecord record = bags.step_record();
    add(tbe::Cpu(), tbe::Span(&record.step, 1), tbe::Span(&record.seed, 1), tbe::Span(&record.lr, 1),
        tbe::Span(&record.gradient_scale, 1), tbe::Span(&record.max_gradient, 1), tbe::Span(&record.rounding, 1),
        tbe::Span(&record.skip, 1), tbe::Span(&record.skipped_steps, 1), tbe::Span(&record.allow_not_finite, 1));
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      const auto& memory = bags.memory(table);
      add(bags.device(), tbe::Span(memory.weights.data, memory.weights.shape().size()), memory.state[0],
          memory.state[1], memory.state[2], memory.changed, tbe::Span(&record.tables[table].rate_factor, 1),
          tbe::Span(&record.tables[table].frozen, 1));
    }
  }

  template <class On>
  explicit Snapshot(const ServerOn<On>& bags) : version_(bags.version()) {
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      const tbe::MatrixView<std::byte> rows = bags.memory(table).rows;
      for (std::int64_t row = 0; row < rows.rows; ++row) add(bags.device(), tbe::Span(rows.row(row), rows.cols));
    }
  }

  bool operator==(const Snapshot& other) const { return version_ == other.version_ && bytes_ == other.bytes_; }
  bool operator!=(const Snapshot& other) const { return !(*this == other); }

 private:
  template <class On, class... T>
  void add(const On& device, tbe::Span<T>... arrays) {
    const auto append = [&](const void* data, std::size_t size) {
      bytes_.resize(bytes_.size() + size);
      tbe::check(device.copy(bytes_.data() + bytes_.size() - size, data, size));
    };
    (append(arrays.data(), arrays.size() * sizeof(T)), ...);
  }

  std::uint64_t version_;
  std::vector<std::byte> bytes_;
};

/// Checks that a load is refused for this cause, and changes nothing.
template <class Bags>
void check_load_refused(Bags&& bags, const std::vector<std::string>& paths, const std::string& cause) {
  const Snapshot before(bags);
  check_refused(tbe::try_load(bags, paths), cause);
  CHECK(Snapshot(bags) == before);
}

inline void check_delta_refused(Server& server, const std::string& path, const std::string& cause) {
  const Snapshot before(server);
  check_refused(tbe::try_load_delta(server, path), cause);
  CHECK(Snapshot(server) == before);
}

inline std::vector<RowFormat> served_formats() { return {RowFormat::int8, RowFormat::int4}; }

/// Takes a copy of `remapping`, for the last table.
inline Server pruned_server(const tbe::Layout& layout, const std::vector<RowFormat>& formats,
                            const std::vector<std::int32_t>& remapping) {
  tbe::QuantizedOptions options;
  options.remappings.resize(formats.size());
  options.remappings.back() = remapping;
  return {layout, formats, options};
}

/// Keeps the ids that are multiples of `step`, in reverse order.
inline std::vector<std::int32_t> keep_every(int step, int rows) {
  std::vector<std::int32_t> remapping(static_cast<std::size_t>(rows), tbe::no_row);
  for (int row = 0; row < rows; row += step) tbe::Span<std::int32_t>{remapping}[row] = (rows - 1 - row) / step;
  return remapping;
}

}  // namespace test
