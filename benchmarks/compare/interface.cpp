// The C interface through which every comparison drives tbe. ours.py mirrors the functions of a session, which has a
// workload of its own, and arrays.py calls those that work on the caller's arrays, on one thread of the CPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <optional>
#include <tbe/tbe.hpp>
#include <vector>

#include "../traffic.hpp"
#include "../trainer.hpp"

struct Session {
  std::unique_ptr<bench::Trainer> trainer;
  std::optional<bench::Traffic> traffic{};  // It takes seconds to make, and only the CPU's limits need it.
};

struct Array {
  void* data;
  std::int64_t size;
  std::int64_t element_bytes;

  template <class T>
  tbe::Span<T> as() const {
    return {static_cast<T*>(data), size};
  }
};

namespace {

using std::int32_t;
using std::int64_t;

tbe::Layout layout;
std::vector<std::byte> scratch;
std::optional<tbe::EmbeddingBags<int64_t, float, tbe::Sgd, tbe::Max>> max_trainer;
std::optional<tbe::QuantizedBags<int64_t, tbe::Max>> max_server;

template <class Operation>
void with_type_of(const Array& integers, Operation operation) {
  tbe::check(integers.element_bytes == 4 ? operation(int32_t{}) : operation(int64_t{}));
}

template <class index_t>
tbe::Jagged<index_t> jagged(const Array* arrays) {
  return {arrays[0].as<index_t>(), arrays[1].as<int32_t>(), arrays[2].as<float>()};
}

tbe::Batch<int64_t> batch_of(const Array* arrays) { return {arrays[0].as<int64_t>(), arrays[1].as<int64_t>()}; }

/// Calls `body(table, values)` for the weights of all tables, end to end.
template <class Body>
void for_each_table(const Array& weights, Body body) {
  for (int table = 0; table < layout.table_count(); ++table) {
    const int64_t first = layout.weights_before(table);
    body(table, tbe::Span(weights.as<float>().data() + first, layout.weights_before(table + 1) - first));
  }
}

}  // namespace

extern "C" {

/// Prints the cause and returns null on failure.
Session* tbe_open(const char* workload, const char* variant, int threads, const char* isa) {
  try {
    return new Session{bench::make_trainer({workload, variant, threads, isa})};
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

/// The elements of all the workload's tables. Prints the cause and returns 0 on failure.
double tbe_weight_count(const char* workload) {
  double count = 0;
  try {
    for (const bench::Feature& feature : bench::workload_named(workload).features)
      count += static_cast<double>(feature.rows) * feature.dim;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return count;
}

void tbe_close(Session* session) { delete session; }

const bench::Feature* tbe_features(const Session* session, std::size_t* count) {
  *count = session->trainer->workload.features.size();
  return session->trainer->workload.features.data();
}

const std::int64_t* tbe_batch(const Session* session, int batch, int offsets, std::size_t* count) {
  const bench::HostBatch& host = session->trainer->batches[static_cast<std::size_t>(batch)];
  const std::vector<std::int64_t>& values = offsets != 0 ? host.offsets : host.indices;
  *count = values.size();
  return values.data();
}

void tbe_read_table(const Session* session, int table, float* values) { session->trainer->read_table(table, values); }

void tbe_read_output(const Session* session, float* values) {
  const std::vector<float> output = session->trainer->output();
  std::copy(output.begin(), output.end(), values);
}

void tbe_read_gradient(float* values, std::size_t count) {
  for (std::size_t element = 0; element < count; ++element) values[element] = bench::Trainer::gradient_at(element);
}

void tbe_copy_table(const Session* session, int table, void* target) { session->trainer->copy_table(table, target); }

/// On a GPU, the host cannot read what this points to.
const std::byte* tbe_table_bytes(const Session* session, int table, std::size_t* row_bytes) {
  const bench::TableBytes bytes = session->trainer->table_bytes(table);
  *row_bytes = bytes.row_bytes;
  return bytes.data;
}

void tbe_read_totals(const Session* session, bench::Totals* totals) { *totals = session->trainer->totals(); }

int tbe_update_size(const Session* session) { return static_cast<int>(session->trainer->workload.update_size); }

void tbe_read_update(const Session* session, int batch, std::int32_t* tables, std::int64_t* rows) {
  const bench::Workload& workload = session->trainer->workload;
  const auto update = bench::make_update(workload, workload.update_size, static_cast<std::uint64_t>(batch));
  std::copy(update.tables.begin(), update.tables.end(), tables);
  std::copy(update.rows.begin(), update.rows.end(), rows);
}

/// These two do not wait for a GPU. The backward of served tables is an in-place update.
void tbe_forward(const Session* session, int batch) { session->trainer->forward(batch); }
void tbe_backward(const Session* session, int batch) { session->trainer->backward(batch); }

int tbe_encode(const char* format, int dim, const float* values, std::size_t rows, std::byte* encoded) {
  const tbe::RowEncoding encoding{*tbe::row_format_named(format), dim};
  const auto stride = static_cast<std::size_t>(encoding.stride());
  return tbe::encode_rows(encoding, {values, rows * static_cast<std::size_t>(dim)}, {encoded, rows * stride}).ok() ? 0
                                                                                                                   : 1;
}

void tbe_run(const Session* session, int batch, int with_backward) {
  session->trainer->forward(batch);
  if (with_backward != 0) session->trainer->backward(batch);
  session->trainer->synchronize();
}

/// The share of a step's time that 32 threads would leave to the calling one. Their tasks run here, in turn.
double tbe_serial_share(const char* workload) {
  using Clock = std::chrono::steady_clock;
  Clock::duration in_parallel{};
  const auto parallel_for = [&](int count, tbe::Task task) {
    const Clock::time_point start = Clock::now();
    for (int index = 0; index < count; ++index) task(index);
    in_parallel += Clock::now() - start;
  };
  const auto trainer = bench::make_trainer({workload, "adagrad", 32, "best", parallel_for});
  Clock::time_point start;
  for (int batch = 0; batch < 3 * bench::batch_count; ++batch) {
    if (batch == bench::batch_count) start = Clock::now(), in_parallel = {};
    trainer->forward(batch);
    trainer->backward(batch);
  }
  return 1 - std::chrono::duration<double>(in_parallel) / (Clock::now() - start);
}

void tbe_run_limit(Session* session, int batch, int rewrite, int rows_ahead, int in_bursts) {
  const bench::Prefetch prefetch{static_cast<std::size_t>(rows_ahead), in_bursts != 0};
  if (!session->traffic) session->traffic.emplace(*session->trainer);
  if (rewrite != 0) {
    session->traffic->rewrite(batch, prefetch);
  } else {
    session->traffic->gather(batch, prefetch);
  }
}

/// Rows and dims of the tables; then the most features, bags, indices and ranks.
void tbe_prepare(const Array* arrays) {
  std::vector<tbe::Table> tables;
  for (const int64_t rows : arrays[0].as<int64_t>())
    tables.emplace_back("", rows, arrays[1].as<int64_t>()[tables.size()]);
  layout = tbe::Layout(tables);
  const tbe::Span<int64_t> largest = arrays[2].as<int64_t>();
  std::size_t bytes = 0;
  tbe::check(tbe::ops::routing_bytes({largest[0], largest[1], largest[2], static_cast<int>(largest[3])}, bytes));
  scratch.resize(bytes);
}

void tbe_lengths_to_offsets(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    return tbe::ops::lengths_to_offsets(arrays[0].as<T>(), arrays[1].as<T>(), {scratch}, tbe::Cpu(1));
  });
}

void tbe_offsets_to_lengths(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    return tbe::ops::offsets_to_lengths(arrays[0].as<T>(), arrays[1].as<T>(), {scratch}, tbe::Cpu(1));
  });
}

/// Input and output (indices, lengths, weights), sources, batch sizes.
void tbe_permute_features(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    const tbe::FeatureOrder order{arrays[6].as<int32_t>(), layout.feature_count(), arrays[7].as<int32_t>()};
    return tbe::ops::permute_features(order, jagged<T>(arrays), jagged<T>(arrays + 3), {scratch}, tbe::Cpu(1));
  });
}

/// Input and output likewise, positions, batch sizes, boundaries.
void tbe_bucketize(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    const tbe::RowBlocks blocks{static_cast<int>(arrays[4].size / arrays[1].size), arrays[7].as<int32_t>(),
                                arrays[8].as<int64_t>()};
    const tbe::Buckets<T> output{jagged<T>(arrays + 3), arrays[6].as<T>()};
    return tbe::ops::bucketize(layout, blocks, jagged<T>(arrays), output, {scratch}, tbe::Cpu(1));
  });
}

/// Batch sizes, inverse indices, input, output.
void tbe_expand(const Array* arrays) {
  const tbe::DistinctBags<int64_t> bags{arrays[0].as<int32_t>(), arrays[1].as<int64_t>()};
  tbe::check(tbe::ops::expand(layout, bags, arrays[2].as<float>(), arrays[3].as<float>(), {scratch}, tbe::Cpu(1)));
}

void tbe_expand_backward(const Array* arrays) {
  const tbe::DistinctBags<int64_t> bags{arrays[0].as<int32_t>(), arrays[1].as<int64_t>()};
  tbe::check(
      tbe::ops::expand_backward(layout, bags, arrays[2].as<float>(), arrays[3].as<float>(), {scratch}, tbe::Cpu(1)));
}

/// Weights, learning rate.
void tbe_make_max_trainer(const Array* arrays) {
  auto& bags = max_trainer.emplace(layout, tbe::Sgd{arrays[1].as<float>()[0]}, tbe::Cpu(1));
  for_each_table(arrays[0], [&](int table, tbe::Span<float> values) { bags.write_rows(table, 0, values); });
}

void tbe_read_max_trainer(const Array* arrays) {
  for_each_table(arrays[0],
                 [](int table, tbe::Span<float> values) { max_trainer.value().read_rows(table, 0, values); });
}

/// Weights, bits. It replaces the weights by what they decode to.
void tbe_make_max_server(const Array* arrays) {
  const tbe::RowFormat format = arrays[1].as<int64_t>()[0] == 8 ? tbe::RowFormat::int8 : tbe::RowFormat::int4;
  auto& bags = max_server.emplace(layout, std::vector(layout.tables().size(), format), tbe::Cpu(1));
  for_each_table(arrays[0], [&](int table, tbe::Span<float> values) {
    bags.write_rows(table, 0, values);
    bags.read_rows(table, 0, values);
  });
}

/// These three take indices, offsets, and the output or its gradient.
void tbe_max_forward(const Array* arrays) { max_trainer.value().forward(batch_of(arrays), arrays[2].as<float>()); }
void tbe_max_backward(const Array* arrays) { max_trainer.value().backward(batch_of(arrays), arrays[2].as<float>()); }
void tbe_max_serve(const Array* arrays) { max_server.value().forward(batch_of(arrays), arrays[2].as<float>()); }
}
