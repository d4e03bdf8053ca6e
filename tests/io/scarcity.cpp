// Files when memory or descriptors are short, and headers that would take too much of either.
#include "../cpu/allocations.hpp"
#include "support.hpp"

namespace test::scarcity {

/// Lets `call` have ever more allocations until it succeeds. After each failure, `check_unchanged` runs.
void check_all_or_nothing(const std::function<tbe::FileStatus()>& call, const std::function<void()>& check_unchanged) {
  for (std::size_t allowed = 0;; allowed += TBE_FULL_TESTS ? 1 : 1 + allowed / 64) {
    tbe::FileStatus status;
    {
      const FailingAllocations failing(allowed);
      status = call();
    }
    INFO("after " << allowed << " allocations: " << status.message());
    if (status.ok()) {
      CHECK(allowed > 0);
      return;
    }
    REQUIRE(status.code() == tbe::Code::out_of_memory);
    check_unchanged();
  }
}

/// Also fails the very last allocation, which is the one most likely to follow a write.
template <class Make, class Call>
void check_owner(const Make& make, const Call& call) {
  auto expected = make();
  const std::size_t before = heap_allocations();
  const tbe::FileStatus status = call(expected);
  const std::size_t needed = heap_allocations() - before;
  tbe::check(status);
  auto bags = make();
  const Snapshot untouched(bags);
  const tbe::FileStatus last = (FailingAllocations(needed - 1), call(bags));
  REQUIRE(last.code() == tbe::Code::out_of_memory);
  REQUIRE(Snapshot(bags) == untouched);
  check_all_or_nothing([&] { return call(bags); }, [&] { REQUIRE(Snapshot(bags) == untouched); });
  CHECK(Snapshot(bags) == Snapshot(expected));
}

TEST_CASE_METHOD(ScratchFolder, "a load that runs out of host memory changes nothing and throws nothing") {
  const std::string path = "a checkpoint with a long name";
  const std::string name = "user.weights";
  const tbe::PathList paths = path;
  std::vector<float> dense{1, 2};
  std::string note(100, 'x');
  tbe::save(trained(2), path, {{}, {{"dense", dense}}, {{"note", note}}});
  const auto trainer = [] { return trained(1); };
  const auto server = [] { return pruned_server(two_tables(), served_formats(), keep_every(2, 50)); };
  tbe::LoadOptions options;
  options.tensors["dense"] = dense;
  options.strings["note"] = &note;
  const auto load = [&](auto& bags) { return tbe::try_load(bags, paths, options); };
  check_owner(trainer, load);
  check_owner(server, load);
  check_owner(server, [&](Server& bags) { return tbe::try_load_tensor(bags, 0, path, name); });
  options.weights_only = options.partial = true;
  check_owner(trainer, load);

  tbe::FileInfo info;
  tbe::Shape shape;
  const std::string dense_name = "dense";
  const tbe::TensorView view = dense;
  check_all_or_nothing([&] { return tbe::try_inspect(path, info); }, [&] { REQUIRE(info.formats.empty()); });
  check_all_or_nothing([&] { return tbe::try_tensor_shape(path, name, shape); }, [&] { REQUIRE(shape.rows == 0); });
  dense[1] = 0;
  check_all_or_nothing([&] { return tbe::try_read_tensor(path, dense_name, view); }, [&] { REQUIRE(dense[1] == 0); });
  check_all_or_nothing([&] { return tbe::try_verify_checksums(path); }, [] {});
}

TEST_CASE_METHOD(ScratchFolder, "a load that adopts poolings allocates nothing after its first write") {
  using Mixed = tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::Adam,
                                   tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>>;
  Mixed saved(two_tables());
  saved.initialize(tbe::Uniform{1, 2});
  saved.set_pooling(0, tbe::Sequence{3});
  saved.set_pooling(2, tbe::Max{});
  tbe::save(saved, "model");
  const tbe::PathList paths = "model";
  const tbe::LoadOptions options;
  Mixed counted(two_tables());
  Mixed bags(two_tables());
  const std::size_t before = heap_allocations();
  tbe::load(counted, paths, options);
  const std::size_t needed = heap_allocations() - before;
  const tbe::FileStatus status = (FailingAllocations(needed - 1), tbe::try_load(bags, paths, options));
  CHECK(status.code() == tbe::Code::out_of_memory);
  CHECK(rows_of(bags, 0)[0] == 0);
  CHECK(bags.layout().total_dim() == two_tables().total_dim());
  CHECK(counted.layout().total_dim() == saved.layout().total_dim());
}

TEST_CASE_METHOD(ScratchFolder, "a save or a delta that runs out of host memory leaves nothing behind") {
  const std::string path = "a file with a long name";
  const auto no_files = [] { REQUIRE(std::filesystem::is_empty(".")); };
  const Trainer saved = trained(2);
  check_all_or_nothing([&] { return tbe::try_save(saved, path); }, no_files);
  std::filesystem::remove(path);

  const tbe::DeltaOptions options{served_formats()};
  Trainer trainer = trained(2);
  const Snapshot unpublished(trainer);
  check_all_or_nothing([&] { return tbe::try_save_delta(trainer, path, options); },
                       [&] {
                         no_files();
                         REQUIRE(Snapshot(trainer) == unpublished);
                       });
  check_owner([] { return Server(two_tables(), served_formats()); },
              [&](Server& server) { return tbe::try_load_delta(server, path); });
}

TEST_CASE_METHOD(ScratchFolder, "a moved-from owner or delta is empty") {
  Trainer trainer = trained(1);
  tbe::save_delta(trainer, "delta", {served_formats()});
  Server server(two_tables(), served_formats());
  tbe::PreparedDelta delta;
  tbe::prepare_delta(server, "delta", delta);
  const tbe::PreparedDelta taken = std::move(delta);
  const Trainer other = std::move(trainer);
  // NOLINTBEGIN(bugprone-use-after-move)
  CHECK(delta.size() == 0);
  CHECK(tbe::try_commit_delta(server, delta).code() == tbe::Code::invalid_argument);
  CHECK(tbe::try_save(trainer, "model").code() == tbe::Code::invalid_argument);
  CHECK(tbe::try_load(trainer, "model").code() == tbe::Code::invalid_argument);
  // NOLINTEND(bugprone-use-after-move)
  CHECK(taken.size() > 0);
}

TEST_CASE_METHOD(ScratchFolder, "a load takes more shard files than may be open at once") {
  constexpr int ranks = 40;
  const tbe::Layout whole({{"plain", 2 * ranks, 2}, {"pruned", 2 * ranks, 2}});
  const std::vector formats{RowFormat::fp32, RowFormat::fp32};
  std::vector<std::string> paths;
  std::vector<float> plain;
  std::vector<float> pruned;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto value = static_cast<float>(rank);
    const tbe::Layout own({shard({"plain", 2, 2}, 0, 2 * rank), shard({"pruned", 2, 2}, 1, 2 * rank)});
    Server server = pruned_server(own, formats, {0, -1});
    server.write_rows(0, 0, std::vector{value, 1.0F, value, 2.0F});
    server.write_rows(1, 0, std::vector{value, 3.0F});
    plain.insert(plain.end(), {value, 1.0F, value, 2.0F});
    pruned.insert(pruned.begin(), {value, 3.0F});
    tbe::save(server, paths.emplace_back(std::to_string(rank)), {{2 * ranks, 2 * ranks}});
  }
  Server joined = pruned_server(whole, formats, keep_every(2, 2 * ranks));
  for (const rlim_t spare : {1U, 1000U}) {
    const auto loads = [&] {
      const int lowest_free = ::dup(0);
      ::close(lowest_free);
      const rlimit limit{static_cast<rlim_t>(lowest_free) + spare, static_cast<rlim_t>(lowest_free) + spare};
      ::setrlimit(RLIMIT_NOFILE, &limit);
      return tbe::try_load(joined, paths).ok() && rows_of(joined, 0) == plain && rows_of(joined, 1, 0, ranks) == pruned;
    };
    CHECK(in_process(loads) == 0);
  }
}

TEST_CASE_METHOD(ScratchFolder, "a file that is replaced during a load is never mixed with the new one") {
  namespace io = tbe::detail::io;
  tbe::save(trained(1), "model");
  const io::Reading reading;
  std::vector<io::SavedFile> files(io::OpenFiles::most + 1);
  for (io::SavedFile& file : files) tbe::check(file.open("model", reading));
  tbe::save(trained(2), "model");
  CHECK(files.back().verify("user.weights", {0, 800}).ok());
  check_refused(files[0].verify("user.weights", {0, 800}), "replaced while it was being read", tbe::Code::io_error);
}

TEST_CASE_METHOD(ScratchFolder, "a header past a limit is refused within 128 MB") {
  const auto repeated = [](const std::string& part, std::size_t times) {
    std::string all;
    for (; times > 0; --times) all += part;
    return all;
  };
  const auto refused = [](const std::string& header, const std::string& cause, std::uint64_t length = 0) {
    length = std::max<std::uint64_t>(length, header.size());
    write_file("bad", std::string(reinterpret_cast<const char*>(&length), 8) + header);
    std::filesystem::resize_file("bad", 8 + length);
    const auto refuses = [&] {
      const long before = peak_kilobytes();
      tbe::FileInfo info;
      const tbe::FileStatus status = tbe::try_inspect("bad", info);
      return status.code() == tbe::Code::bad_file && status.message().find(cause) != std::string::npos &&
             peak_kilobytes() - before < 120'000;
    };
    INFO(cause);
    CHECK(in_process(refuses) == 0);
  };
  const auto manifest = [](const std::string& json) {
    return R"({"__metadata__":{"tbe_format":"1","tbe":")" + json + "\"}}";
  };
  refused("{", "past the limit of 16000000", 16'000'001);
  refused("{\"a\":" + std::string(4'000'000, '['), "its header is nested deeper than the limit of 32");
  refused("{\"a\":" + std::string(32, '[') + std::string(32, ']') + "}", "deeper than the limit of 32");
  refused("{\"a\":[" + repeated("{},", 600'000) + "0]}", "its header has more values than the limit of 1000000");
  refused(manifest(std::string(1000, '[')), "its metadata is nested deeper than the limit of 32");
  refused(R"({"a":{"dtype":"U8","data_offsets":[0,0],"shape":[)" + repeated("0,", 64) + "0]}}", "no valid \"shape\"");
  if (!TBE_FULL_TESTS) return;
  refused("{\"" + std::string().append(15'999'000, 'a') + "\\x", "its header is not a JSON object");
  refused("{" + std::string().append(15'999'000, '\n') + "x", "its header is not a JSON object");
  refused(manifest("[" + repeated("0,", 4'000'000) + "0]"), "its metadata has more values than the limit");
}

}  // namespace test::scarcity
