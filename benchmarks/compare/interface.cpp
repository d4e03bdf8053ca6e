// The C interface through which the comparison drives tbe. ours.py mirrors it.
#include <algorithm>
#include <cstdio>
#include <exception>

#include "../traffic.hpp"
#include "../trainer.hpp"

struct Session {
  std::unique_ptr<bench::Trainer> trainer;
  bench::Traffic traffic{*trainer};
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

void tbe_run(const Session* session, int batch, int with_backward) {
  session->trainer->forward(batch);
  if (with_backward != 0) session->trainer->backward(batch);
  session->trainer->synchronize();
}

void tbe_run_limit(const Session* session, int batch, int rewrite, int rows_ahead, int in_bursts) {
  const bench::Prefetch prefetch{static_cast<std::size_t>(rows_ahead), in_bursts != 0};
  if (rewrite != 0) {
    session->traffic.rewrite(batch, prefetch);
  } else {
    session->traffic.gather(batch, prefetch);
  }
}
}
