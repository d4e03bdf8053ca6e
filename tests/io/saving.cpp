// Saves that fail, are killed, or are large.
#include <fcntl.h>
#include <sys/file.h>

#include <csignal>
#include <cstring>
#include <numeric>

#include "support.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

void limit_file_size(std::uintmax_t bytes) {
  const rlimit limit{bytes, bytes};
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

auto files_here() { return std::distance(fs::directory_iterator("."), {}); }

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "a kill or a full disk leaves the old file whole") {
  tbe::save(trained(1), "model");
  const std::string old = read_file("model");
  const Trainer later = trained(2);
  for (const std::size_t room : {std::size_t{0}, old.size() / 2, old.size() - 100}) {
    const auto full_disk = [&] {
      limit_file_size(room);
      std::signal(SIGXFSZ, SIG_IGN);
      const tbe::FileStatus status = tbe::try_save(later, "model");
      return status.code() == tbe::Code::io_error && status.message() == "cannot save model: File too large";
    };
    CHECK(in_process(full_disk) == 0);
    CHECK(files_here() == 1);

    const auto full_in_background = [&] {
      limit_file_size(room);
      std::signal(SIGXFSZ, SIG_IGN);
      Trainer trainer = trained(2);
      const tbe::PendingSave saving = tbe::begin_save(trainer, "model");
      for (int step = 2; !saving.done(); ++step) train(trainer, step);
      return saving.try_wait().message() == "cannot save model: File too large";
    };
    CHECK(in_process(full_in_background) == 0);
    CHECK(files_here() == 1);

    const auto killed = [&] {
      limit_file_size(room);
      std::signal(SIGXFSZ, [](int /*signal*/) { std::raise(SIGKILL); });
      return tbe::try_save(later, "model").ok();
    };
    CHECK(in_process(killed) == -SIGKILL);
    CHECK(read_file("model") == old);
  }

  // Shorter than what the kill left behind.
  const tbe::Layout small({{"user", 1, 1}});
  tbe::save(trained(1, small), "model");
  CHECK(files_here() == 1);
  Trainer loaded(small, {}, tracking());
  tbe::load(loaded, "model");
  CHECK(Snapshot(loaded) == Snapshot(trained(1, small)));
}

TEST_CASE_METHOD(ScratchFolder, "saving and loading need little memory") {
  const auto grows_little = [] {
    Server large(tbe::Layout({{"large", 1 << 18, 64}}), {RowFormat::fp32});
    std::memset(large.memory(0).rows.data, 1, 64 << 20);
    const long before = peak_kilobytes();
    tbe::save(large, "large");
    tbe::load(large, "large");
    return peak_kilobytes() - before < 16 << 10;
  };
  CHECK(in_process(grows_little) == 0);
  CHECK(fs::file_size("large") > 64 << 20);
}

TEST_CASE_METHOD(ScratchFolder, "a save in the background takes an eighth of the tables, however many rows change") {
  const auto grows_little = [] {
    constexpr int rows = 1 << 15;
    tbe::EmbeddingBags<std::int64_t> large(tbe::Layout({{"large", rows, 1024}}), {}, tbe::Cpu(1));
    std::memset(large.memory(0).weights.data, 0, 128 << 20);
    const std::vector<float> gradient(1024, 1);
    const std::vector<int> offsets{0, 1024};
    std::vector<std::int64_t> ids(1024);
    const long before = peak_kilobytes();
    const tbe::PendingSave saving = tbe::begin_save(large, "large");
    for (int first = rows - 1024; first >= 0; first -= 1024) {
      std::iota(ids.begin(), ids.end(), first);
      large.backward({ids, offsets}, gradient);
    }
    saving.wait();
    const bool is_little = peak_kilobytes() - before < (16 + 8) << 10;
    tbe::load(large, "large");
    const float* weights = large.memory(0).weights.data;
    return is_little && std::all_of(weights, weights + rows * 1024, [](float weight) { return weight == 0; });
  };
  CHECK(in_process(grows_little) == 0);
}

TEST_CASE_METHOD(ScratchFolder, "a save keeps a link and the permissions, and yields to another save") {
  tbe::save(trained(1), "model");
  fs::permissions("model", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("model", "latest");
  tbe::save(trained(2), "latest");
  CHECK(fs::is_symlink("latest"));
  CHECK(fs::status("model").permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  write_file("model.partial", "another save");
  const int other = ::open("model.partial", O_WRONLY);
  REQUIRE(::flock(other, LOCK_EX) == 0);
  check_refused(tbe::try_save(trained(3), "model"), "another save to it is in progress", tbe::Code::io_error);
  ::close(other);
  CHECK(read_file("model.partial") == "another save");
  CHECK(tbe::inspect("model").step_record.step == 2);
}

TEST_CASE_METHOD(ScratchFolder, "a save that could not be loaded is refused") {
  const auto invalid = tbe::Code::invalid_argument;
  const Trainer bags = trained(0);
  check_refused(tbe::try_save(bags, "absent/model"), "absent/model: No such file", tbe::Code::io_error);
  check_refused(tbe::try_save(bags, "."), "not a regular file", tbe::Code::io_error);
  check_refused(tbe::try_save(bags, ""), "its path is empty", invalid);
  check_refused(tbe::try_save(bags, "model", {{100}}), "2 tables, but total_rows has 1", invalid);
  check_refused(tbe::try_save(bags, "model", {{100, 49}}), "table 1 ends at row 50, but its total_rows is 49", invalid);
  check_refused(tbe::try_save(Trainer(tbe::Layout({{"\xff", 1, 1}})), "model"), "is not UTF-8", invalid);
  check_refused(tbe::try_save(Trainer(tbe::Layout({{"a", 1, 1}, {"a", 1, 1}, {"a#1", 1, 1}})), "model"),
                "two tensors would be named", invalid);
  check_refused(tbe::try_save(Trainer(tbe::Layout({{"a", 5, 1}, shard({"a", 5, 1}, 0, 4)})), "model"),
                "table 1 has the id, the name and row 4 of another", invalid);
  bags.tables().step_record()->lr = -1;
  check_refused(tbe::try_save(bags, "model"), "lr must be finite", invalid);
  CHECK(files_here() == 0);
}

}  // namespace test
