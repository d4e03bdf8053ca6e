// Times a keyed server that is opened in place beside one that is loaded: its start, its lookups and its growth.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <tbe/io/open.hpp>
#include <tbe/tbe.hpp>
#include <thread>
#include <vector>

#include "stopwatch.hpp"

namespace {

using Server = tbe::QuantizedBags<std::int64_t>;
using Builder = tbe::BatchBuilder<std::int64_t>;

constexpr std::int64_t keys = 5'600'000;
constexpr int dim = 24;
const char* const served = "opening-served.safetensors";
const char* const delta_file = "opening-delta.safetensors";

std::int64_t key_at(std::int64_t place) { return place * 0x9e3779b1LL; }

/// Writes a full server, and a delta that changes 1% of its keys and has as many for which it has no room.
void write_files() {
  tbe::Table table("items", keys, dim);
  table.keys = tbe::Keys{};
  tbe::EmbeddingBags<std::int64_t> trainer(tbe::Layout({table}), {}, {tbe::Bounds::fail, 0, {}, true});
  Builder builder(trainer.layout());
  const std::vector<float> gradient(dim, 1);
  const auto train = [&](std::int64_t first, std::int64_t end, std::int64_t gap) {
    std::vector<std::int64_t> ids;
    for (std::int64_t place = first; place < end; place += gap) ids.push_back(key_at(place));
    builder.clear();
    builder.add(0, ids);
    trainer.backward(builder.batch(), gradient);
  };
  for (std::int64_t first = 0; first < keys; first += keys / 100) train(first, first + keys / 100, 1);
  Server server(trainer.layout(), {tbe::RowFormat::int8});
  tbe::publish(trainer, server);
  tbe::save(server, served);
  trainer.mark_published();
  trainer.grow(0, 2 * keys);
  train(0, 2 * keys, 100);
  tbe::save_delta(trainer, delta_file, {{tbe::RowFormat::int8}});
}

/// Batches of uniform keys, in bags of 16.
class Traffic {
 public:
  Traffic(const tbe::Layout& layout, int ids) : builder_(layout), bags_(ids / 16) {}

  tbe::Batch<std::int64_t> next() {
    builder_.clear();
    std::vector<std::int64_t> ids(16);
    for (int bag = 0; bag < bags_; ++bag) {
      for (std::int64_t& id : ids) id = key_at(static_cast<std::int64_t>(random_() % keys));
      builder_.add(0, ids);
    }
    return builder_.batch();
  }

  double time(const Server& server) {
    const tbe::Batch<std::int64_t> batch = next();
    output_.resize(server.output_shape(batch).size());
    return milliseconds_of([&] { server.forward(batch, output_); });
  }

 private:
  Builder builder_;
  int bags_;
  std::mt19937_64 random_{1};
  std::vector<float> output_;
};

void compare_lookups(const char* when, const Server& opened, const Server& loaded) {
  for (const int ids : {256, 65536}) {
    Traffic traffic(opened.layout(), ids);
    for (int warm = 0; warm < 2'000'000 / ids; ++warm) traffic.time(opened);
    std::vector<double> ratios(static_cast<std::size_t>(4'000'000 / ids));
    for (double& ratio : ratios) ratio = traffic.time(opened) / traffic.time(loaded);
    std::sort(ratios.begin(), ratios.end());
    std::printf("lookups of %d keys %s: %.2f of a loaded server's time\n", ids, when, ratios[ratios.size() / 2]);
  }
}

void follow_growth(const char* name, Server& server) {
  server.set_history({0, tbe::History::unnamed});
  tbe::PreparedDelta delta;
  const double preparing = milliseconds_of([&] { tbe::prepare_delta(server, delta_file, delta); });
  double longest = 0;
  while (!delta.done()) longest = std::max(longest, milliseconds_of([&] { tbe::commit_delta(server, delta, 4096); }));
  std::printf("a delta that grows the %s server: %.0f ms to prepare, longest slice %.1f ms\n", name, preparing,
              longest);
}

void time_warm() {
  const double verifying = milliseconds_of([] { tbe::verify_checksums(served); });
  std::printf("verify_checksums %.0f ms, open %.0f ms\n", verifying,
              milliseconds_of([] { tbe::open<Server>(served); }));
  auto opened = tbe::open<Server>(served);
  Server loaded(opened.layout(), {tbe::RowFormat::int8});
  std::printf("load %.0f ms\n", milliseconds_of([&] { tbe::load(loaded, served); }));
  compare_lookups("before a delta", opened, loaded);
  follow_growth("opened", opened);
  follow_growth("loaded", loaded);
  compare_lookups("after a delta", opened, loaded);
}

/// Each shared page is divided among its mappings, so replicas count alike in one process and in several.
double megabytes_in_use() {
  std::ifstream totals("/proc/self/smaps_rollup");
  double kilobytes = 0;
  for (std::string word; totals >> word && word != "Pss:";) {
  }
  totals >> kilobytes;
  return kilobytes / 1024;
}

void measure_replicas() {
  const double before = megabytes_in_use();
  std::vector<Server> replicas;
  while (replicas.size() < 4) {
    const Server& replica = replicas.emplace_back(tbe::open<Server>(served));
    Traffic traffic(replica.layout(), 65536);
    for (int batch = 0; batch < 30; ++batch) traffic.time(replica);
    std::printf("%zu replicas: %.0f MiB\n", replicas.size(), megabytes_in_use() - before);
  }
}

/// Returns the file, open, with none of it in memory.
int drop_pages() {
  const int file = ::open(served, O_RDONLY);
  ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  return file;
}

long pages_read() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock / 8;
}

template <class Work>
void print_pages(const char* name, const Work& work) {
  const long before = pages_read();
  const double time = milliseconds_of(work);
  const auto pages = static_cast<double>(pages_read() - before);
  std::printf("%s: %.0f ms, %.0f pages, %.0f a second\n", name, time, pages, 1000 * pages / time);
}

void time_prefetch(int ids) {
  ::close(drop_pages());
  auto server = tbe::open<Server>(served, {tbe::Checksums::ignore});
  Traffic traffic(server.layout(), ids);
  const tbe::Batch<std::int64_t> batch = traffic.next();
  std::vector<float> output(server.output_shape(batch).size());
  tbe::PlanBuffer plan;
  std::thread loader([&] { server.prefetch(batch, plan); });
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // The work on the batch before.
  const double time = milliseconds_of([&] {
    loader.join();
    server.forward(plan, output);
  });
  std::printf("cold: 4,096 keys that were prefetched 200 ms before: %.1f ms\n", time);
}

void time_cold() {
  constexpr int ids = 4096;
  for (const int first_ids : {16, ids}) {
    ::close(drop_pages());
    print_pages(first_ids == ids ? "cold: open and 4,096 keys" : "cold: open and 16 keys", [&] {
      const auto server = tbe::open<Server>(served, {tbe::Checksums::ignore});
      Traffic(server.layout(), first_ids).time(server);
    });
  }
  time_prefetch(ids);
  const int file = drop_pages();
  const std::size_t size = std::filesystem::file_size(served);
  void* bytes = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  ::madvise(bytes, size, MADV_RANDOM);
  std::mt19937_64 random(1);
  print_pages("cold: as many reads of a plain mmap", [&] {
    for (int read = 0; read < 3 * ids; ++read) static_cast<void>(+static_cast<volatile char*>(bytes)[random() % size]);
  });
  ::munmap(bytes, size);
  ::close(file);
}

}  // namespace

/// Its files, of 300 MB, are in the current folder while it runs.
int main() try {
  write_files();
  measure_replicas();
  time_warm();
  time_cold();
  for (const char* path : {served, delta_file}) std::filesystem::remove(path);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
