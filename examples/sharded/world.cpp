// MPI's default error handler ends the job, so its calls need no checks.
#include "sharded/world.hpp"

#include <mpi.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>

namespace example {
namespace {

/// Thrown on every rank at once, so that they can leave in order. One of them has the cause.
struct SharedFailure {
  std::optional<std::string> cause;
};

/// Counts as MPI takes them.
struct Parts {
  std::vector<int> counts;
  std::vector<int> starts;
  std::size_t total = 0;

  explicit Parts(const std::vector<std::int64_t>& sizes) {
    for (const std::int64_t size : sizes) {
      starts.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(size));
      total += static_cast<std::size_t>(size);
    }
    if (total > INT_MAX) throw std::runtime_error("MPI cannot exchange " + std::to_string(total) + " elements at once");
  }
};

template <class T>
void exchange(MPI_Datatype type, const Counts& counts, tbe::Span<const T> sent, std::vector<T>& received) {
  const Parts out(counts.sent);
  const Parts in(counts.received);
  received.resize(in.total);
  MPI_Alltoallv(sent.data(), out.counts.data(), out.starts.data(), type, received.data(), in.counts.data(),
                in.starts.data(), type, MPI_COMM_WORLD);
}

}  // namespace

World::World() {
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted);
  allows_threads_ = granted >= MPI_THREAD_FUNNELED;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
}

int World::run(const char* program, const std::function<void(const World&)>& body) {
  const World world;
  const auto report = [&](const char* cause) {
    std::fflush(stdout);
    std::fprintf(stderr, "%s: rank %d: %s\n", program, world.rank(), cause);
  };
  int status = EXIT_SUCCESS;
  try {
    body(world);
  } catch (const SharedFailure& failure) {
    if (failure.cause) report(failure.cause->c_str());
    status = EXIT_FAILURE;
  } catch (const std::exception& error) {
    report(error.what());
    // The others may be waiting for this rank in an exchange.
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  MPI_Finalize();
  return status;
}

void World::together(const std::function<void()>& work) const {
  std::optional<std::string> cause;
  try {
    work();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  int first_failed = cause ? rank_ : size_;
  MPI_Allreduce(MPI_IN_PLACE, &first_failed, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (first_failed != size_) throw SharedFailure{first_failed == rank_ ? cause : std::nullopt};
}

std::vector<std::int64_t> World::all_gather(std::int64_t value) const {
  std::vector<std::int64_t> values(static_cast<std::size_t>(size_));
  MPI_Allgather(&value, 1, MPI_INT64_T, values.data(), 1, MPI_INT64_T, MPI_COMM_WORLD);
  return values;
}

double World::sum(double value) const {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return value;
}

void World::all_to_all(const Counts& counts, tbe::Span<const std::int32_t> sent,
                       std::vector<std::int32_t>& received) const {
  exchange(MPI_INT32_T, counts, sent, received);
}

void World::all_to_all(const Counts& counts, tbe::Span<const std::int64_t> sent,
                       std::vector<std::int64_t>& received) const {
  exchange(MPI_INT64_T, counts, sent, received);
}

void World::all_to_all(const Counts& counts, tbe::Span<const float> sent, std::vector<float>& received) const {
  exchange(MPI_FLOAT, counts, sent, received);
}

void World::reduce_scatter(const std::vector<std::int64_t>& shares, tbe::Span<const float> sent,
                           std::vector<float>& received) const {
  const Parts parts(shares);
  received.resize(static_cast<std::size_t>(tbe::Span(shares)[rank_]));
  MPI_Reduce_scatter(sent.data(), received.data(), parts.counts.data(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void World::all_gather(const std::vector<std::int64_t>& shares, tbe::Span<const float> sent,
                       std::vector<float>& received) const {
  const Parts parts(shares);
  received.resize(parts.total);
  MPI_Allgatherv(sent.data(), static_cast<int>(sent.size()), MPI_FLOAT, received.data(), parts.counts.data(),
                 parts.starts.data(), MPI_FLOAT, MPI_COMM_WORLD);
}

}  // namespace example
