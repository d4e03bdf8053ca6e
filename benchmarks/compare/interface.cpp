// The C interface through which the comparison drives tbe. ours.py mirrors it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <optional>
#include <tbe/encoding.hpp>

#include "../traffic.hpp"
#include "../trainer.hpp"

struct Session {
  std::unique_ptr<bench::Trainer> trainer;
  std::optional<bench::Traffic> traffic{};  // It takes seconds to make, and only the CPU's limits need it.
};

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
}
