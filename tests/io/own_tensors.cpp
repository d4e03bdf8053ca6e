// The caller's own tensors and strings in a checkpoint.
#include <array>
#include <numeric>

#include "support.hpp"

namespace test::own_tensors {

/// What a training loop keeps beside its tables.
struct Run {
  std::vector<float> dense = std::vector<float>(6);
  std::array<std::uint64_t, 1> random_state{};
  std::vector<tbe::BFloat16> large = std::vector<tbe::BFloat16>(50'000);
  std::vector<double> none;
  std::string position;

  explicit Run(int seed = 0) : random_state{~static_cast<std::uint64_t>(seed)} {
    std::iota(dense.begin(), dense.end(), static_cast<float>(seed));
    large.back() = tbe::BFloat16(static_cast<float>(seed));
    position = "día \"" + std::to_string(seed) + std::string("\"\n\0.", 4);
  }

  std::map<std::string, tbe::TensorView> views() {
    return {{"mlp.weight", {dense, {2, 3}}}, {"random", {random_state, {}}}, {"large", large}, {"none", none}};
  }
  tbe::SaveOptions saving() { return {{}, views(), {{"position", position}}}; }
  tbe::LoadOptions loading() {
    tbe::LoadOptions options;
    options.tensors = views();
    options.strings["position"] = &position;
    return options;
  }

  bool operator==(const Run& other) const {
    return dense == other.dense && random_state == other.random_state && position == other.position &&
           static_cast<float>(large.back()) == static_cast<float>(other.large.back());
  }
};

TEST_CASE_METHOD(ScratchFolder, "a checkpoint carries the caller's tensors and strings") {
  tbe::save(trained(2), "model", Run(7).saving());
  Trainer bags = trained(0);
  Run run;
  tbe::load(bags, "model", run.loading());
  CHECK(run == Run(7));
  CHECK(Snapshot(bags) == Snapshot(trained(2)));

  Server server(two_tables(), served_formats());
  tbe::load(server, "model");
  tbe::save(server, "served", Run(8).saving());
  tbe::load(server, "served", run.loading());
  CHECK(run == Run(8));

  const tbe::FileInfo file = tbe::inspect("model");
  CHECK(file.strings == std::map<std::string, std::string>{{"position", Run(7).position}});
  CHECK(file.tensors.size() == 4);
  CHECK(file.tensors.at("mlp.weight").shape == std::vector<std::int64_t>{2, 3});
  CHECK(file.tensors.at("random").dtype == "U64");
  CHECK(file.tensors.at("random").shape.empty());
  CHECK(file.tensors.at("large").dtype == "BF16");
  CHECK(file.tensors.at("none").dtype == "F64");
  tbe::read_tensor("model", "mlp.weight", {run.dense, {2, 3}});
  CHECK(run.dense == Run(7).dense);
  check_refused(tbe::try_read_tensor("model", "bias", run.dense), "it has no tensor \"bias\"");
}

TEST_CASE_METHOD(ScratchFolder, "the caller's values and the tables load together or not at all") {
  tbe::save(trained(2), "model", Run(7).saving());
  Trainer bags = trained(1);
  Run run;
  const auto refused = [&](const std::function<void(tbe::LoadOptions&)>& change, const std::string& cause,
                           tbe::Code code = tbe::Code::bad_file) {
    tbe::LoadOptions options = run.loading();
    change(options);
    check_refused(tbe::try_load(bags, "model", options), cause, code);
    CHECK(run == Run());
    CHECK(Snapshot(bags) == Snapshot(trained(1)));
  };
  const auto invalid = tbe::Code::invalid_argument;
  std::vector<std::int32_t> integers(6);
  refused([&](auto& with) { with.tensors["bias"] = run.dense; }, "it has no tensor \"bias\"");
  refused([&](auto& with) { with.strings["epoch"] = &run.position; }, "it has no string \"epoch\"");
  refused([&](auto& with) { with.strings["position"] = nullptr; }, "is null", invalid);
  refused([&](auto& with) { with.tensors["mlp.weight"] = run.dense; }, "is F32 [2, 3], but its view is F32 [6]");
  refused([&](auto& with) { with.tensors["mlp.weight"] = {integers, {2, 3}}; }, "but its view is I32 [2, 3]");
  refused([&](auto& with) { with.tensors["large"] = std::as_const(run.large); }, "const elements", invalid);
  refused([&](auto& with) { with.tensors["none"] = {run.none, {2}}; }, "is F64 [2], but has 0 elements", invalid);

  const std::string whole = read_file("model");
  std::string damaged = whole;
  damaged[whole.find(std::string(40'000, '\0')) + 100] = 1;
  write_file("model", damaged);
  refused([](auto& /*with*/) {}, "of tensor \"large\" do not match their checksum");
  write_file("model", whole);
  Trainer narrower(tbe::Layout({{"user", 100, 3}}));
  check_refused(tbe::try_load(narrower, "model", run.loading()), "has dim 3");
  CHECK(run == Run());
}

TEST_CASE_METHOD(ScratchFolder, "any shard may carry the caller's values, and those that do must agree") {
  const auto save = [](int rank, tbe::SaveOptions options) {
    options.total_rows = {4};
    tbe::save(trained(0, tbe::Layout({shard({"t", 2, 2}, 0, 2 * rank)})), std::to_string(rank), options);
  };
  Trainer bags(tbe::Layout({shard({"t", 2, 2}, 0, 0)}));
  const std::vector<std::string> both{"0", "1"};
  Run run;
  save(0, {});
  save(1, Run(1).saving());
  tbe::load(bags, both, run.loading());
  CHECK(run == Run(1));

  Run other(1);
  for (const tbe::Checksums checksums : {tbe::Checksums::verify, tbe::Checksums::ignore}) {
    tbe::LoadOptions options = run.loading();
    options.checksums = checksums;
    save(0, (other = Run(1)).saving());
    CHECK(tbe::try_load(bags, both, options).ok());
    other.position = "elsewhere";
    save(0, other.saving());
    check_refused(tbe::try_load(bags, both, options), "1: its string \"position\" is not that of 0");
    other.large.back() = tbe::BFloat16(5.0F);
    save(0, other.saving());
    check_refused(tbe::try_load(bags, both, options), "1: its tensor \"large\" is not that of 0");
  }
}

TEST_CASE_METHOD(ScratchFolder, "a tensor or a string that cannot be saved leaves the old file") {
  const Trainer bags = trained(1);
  tbe::save(bags, "model");
  const std::string old = read_file("model");
  const std::vector<float> six(6);
  const auto refused = [&](const tbe::SaveOptions& options, const std::string& cause,
                           tbe::Code code = tbe::Code::invalid_argument) {
    check_refused(tbe::try_save(bags, "model", options), cause, code);
    CHECK(read_file("model") == old);
  };
  for (const char* taken : {"user.weights", "__checksums__", "__metadata__"})
    refused({{}, {{taken, six}}}, "two tensors would be named");
  refused({{}, {{"w", {six, {2, 2}}}}}, "is F32 [2, 2], but has 6 elements");
  refused({{}, {{"w", {six, {-2, -3}}}}}, "but has 6 elements");
  refused({{}, {{"w", tbe::Span(static_cast<float*>(nullptr), 3)}}}, "is null");
  for (const char* taken : {"tbe", "tbe_format"}) refused({{}, {}, {{taken, "x"}}}, "is reserved");
  refused({{}, {}, {{"raw", "\xff"}}}, "is not UTF-8");
  tbe::SaveOptions many;
  for (int key = 0; key < 10'000; ++key) many.strings[std::to_string(key)];
  refused(many, "has more strings than the limit of 10000", tbe::Code::limit_exceeded);
}

}  // namespace test::own_tensors
