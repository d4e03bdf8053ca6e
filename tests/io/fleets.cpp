// Servers of several formats that follow one trainer, and conversions that do not fit.
#include "support.hpp"

namespace test::fleets {
namespace {

using FullTrainer = tbe::EmbeddingBags<std::int32_t>;

std::vector<RowFormat> both(RowFormat format) { return {format, format}; }

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "one publication reaches fleets of every format") {
  Trainer trainer(two_tables(), {}, tracking(3));
  Trainer twin(two_tables(), {}, tracking(3));
  trainer.initialize(tbe::Uniform{-1, 1});
  twin.initialize(tbe::Uniform{-1, 1});
  const tbe::Fp8Format fp8{5, 15};
  const std::vector formats{RowFormat::fp32, RowFormat::fp16, RowFormat::bf16, RowFormat::fp8,
                            RowFormat::int8, RowFormat::int4, RowFormat::int2};
  std::vector<tbe::DeltaFile> files;
  std::vector<Server> direct;
  std::vector<Server> converting;
  for (const RowFormat format : formats) {
    files.push_back({tbe::name_of(format), {both(format), fp8}});
    const tbe::QuantizedOptions options{tbe::Bounds::fail, {}, 16, fp8};
    direct.emplace_back(two_tables(), both(format), options);
    converting.emplace_back(two_tables(), both(format), options);
  }
  for (int step = 0; step < 3; ++step) {
    train(trainer, step);
    train(twin, step);
    tbe::save_deltas(trainer, files);
    tbe::save_delta(twin, "twin", {served_formats()});
    CHECK(twin.version() == trainer.version());
    for (std::size_t fleet = 0; fleet < formats.size(); ++fleet) {
      tbe::load_delta(direct[fleet], files[fleet].path);
      // A fleet may take its own file one time, and a wider one the next.
      tbe::load_delta(converting[fleet], step == 1 ? files[fleet].path : "fp32");
      CHECK(rows_of(direct[fleet], 1) == quantized_rows_of(trainer, 1, formats[fleet], fp8));
      CHECK(Snapshot(converting[fleet]) == Snapshot(direct[fleet]));
      CHECK(direct[fleet].version() == trainer.version());
    }
  }
}

TEST_CASE_METHOD(ScratchFolder, "a server quantizes only rows that are wider than its own") {
  Trainer trainer(two_tables(), {}, tracking());
  trainer.initialize(tbe::Uniform{-1, 1});
  tbe::save_deltas(trainer, {{"fp16"}, {"int8", {both(RowFormat::int8)}}});
  Server int8(two_tables(), both(RowFormat::int8));
  tbe::load_delta(int8, "fp16");
  CHECK(rows_of(int8, 0) == quantized_rows_of(trainer, 0, RowFormat::int8));
  Server int4(two_tables(), both(RowFormat::int4));
  tbe::load_delta(int4, "int8");
  CHECK(rows_of(int4, 0) == quantized_rows_of(int8, 0, RowFormat::int4));

  Server bf16(two_tables(), both(RowFormat::bf16));
  check_delta_refused(bf16, "fp16", "is bf16, but was saved as fp16; a server converts only wider rows");
  check_delta_refused(bf16, "int8", "is bf16, but was saved as int8");
}

TEST_CASE_METHOD(ScratchFolder, "a publication that fails for one fleet is made for none") {
  FullTrainer trainer(two_tables(), {}, tracking());
  trainer.write_rows(1, 9, std::vector<float>(7, 1e5F));
  const auto invalid = tbe::Code::invalid_argument;
  check_refused(tbe::try_save_deltas(trainer, {{"a"}, {"b", {both(RowFormat::fp16)}}}), "b: row 9 of table", invalid);
  check_refused(tbe::try_save_deltas(trainer, {{"a"}, {"absent/b"}}), "No such file", tbe::Code::io_error);
  check_refused(tbe::try_save_deltas(trainer, {{"a"}, {"a"}}), "another save", tbe::Code::io_error);
  check_refused(tbe::try_save_deltas(trainer, {}), "no files", invalid);
  CHECK(std::filesystem::is_empty("."));
  CHECK(trainer.version() == 0);
  tbe::ChangedRows changed;
  trainer.changed_rows(changed);
  CHECK(changed.ids().rows.size() == 1);
}

TEST_CASE_METHOD(ScratchFolder, "a load or a delta that would overflow 16 bits changes nothing") {
  FullTrainer full(two_tables(), {}, tracking());
  full.initialize(tbe::Uniform{1, 2});
  // The least value that rounds to infinity, in the last row, after all others would have been written.
  full.write_rows(1, 49, std::vector<float>{0, 0, 0, 0, 0, 0, -65520});
  tbe::save(full, "model");
  tbe::save_delta(full, "delta");

  Trainer half(two_tables());
  const Snapshot before(half);
  check_refused(tbe::try_load(half, "model", {true}), "fp16 cannot hold");
  check_refused(tbe::try_load(half, "model", {true, false, true}), "fp16 cannot hold");
  check_refused(tbe::try_load_tensor(half, 1, "model", "item.weights"), "fp16 cannot hold");
  check_refused(tbe::try_load_delta(half, "delta"), "row 49 of table \"item\" (id 1) has a value");
  CHECK(Snapshot(half) == before);
  for (const RowFormat format : {RowFormat::fp16, RowFormat::int4}) {
    Server server(two_tables(), both(format));
    check_load_refused(server, {"model"}, "cannot hold");
    check_delta_refused(server, "delta", "cannot hold");
  }

  full.write_rows(1, 49, std::vector<float>{0, 0, 0, 0, 0, 0, -65519});
  tbe::save(full, "model");
  tbe::load(half, "model", {true});
  CHECK(rows_of(half, 1, 49, 1).back() == -65504);

  full.write_rows(1, 49, std::vector<float>(7, 3.4e38F));
  tbe::save(full, "model");
  tbe::EmbeddingBags<std::int32_t, tbe::BFloat16> brain(two_tables());
  check_refused(tbe::try_load(brain, "model", {true}), "bf16 cannot hold");
  CHECK(rows_of(brain, 0) == std::vector<float>(400));
}

}  // namespace test::fleets
