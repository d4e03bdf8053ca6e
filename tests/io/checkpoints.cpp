// What a checkpoint brings back.
#include <cmath>
#include <limits>
#include <numeric>

#include "../../examples/extension.hpp"
#include "../support/model.hpp"
#include "support.hpp"

namespace test {

std::string why_unavailable() { return ""; }

TEST_CASE_METHOD(ScratchFolder, "resuming gives the bits of never stopping") {
  tbe::save(trained(3), "model");
  Trainer resumed(two_tables(), {}, tracking());
  tbe::load(resumed, "model");
  const std::vector<std::int32_t> indices{1, 2, 3};
  const std::vector<std::int32_t> offsets{0, 1, 2, 3};
  std::vector<float> pooled(18);
  resumed.forward({indices, offsets}, pooled);
  CHECK(Snapshot(resumed) != Snapshot(trained(6)));
  for (int number = 3; number < 6; ++number) train(resumed, number);
  CHECK(Snapshot(resumed) == Snapshot(trained(6)));
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint holds the whole step record, the changed rows and the version") {
  Trainer saved = trained(2);
  const std::vector<float> infinite{std::numeric_limits<float>::infinity()};
  saved.skip_if_not_finite(infinite);
  train(saved, 2);
  saved.skip_if_not_finite(infinite);
  saved.set_learning_rate(0.3F);
  saved.set_gradient_scale(1.0F / 3);
  saved.set_max_gradient(std::numeric_limits<float>::max());
  saved.set_rounding(tbe::Rounding::nearest);
  saved.set_rate_factor(0, 1e-40F);
  saved.set_frozen(1, true);
  saved.set_allow_not_finite(true);
  saved.set_version(~std::uint64_t{0});
  REQUIRE(saved.step_record().skipped_steps == 1);
  tbe::save(saved, "model");

  Trainer loaded = trained(9);
  tbe::load(loaded, std::filesystem::path("model"));
  CHECK(Snapshot(loaded) == Snapshot(saved));
  loaded.set_seed(1);
  tbe::load(loaded, "model");
  for (Trainer* bags : {&saved, &loaded}) bags->initialize(tbe::Uniform{2, 3});
  CHECK(Snapshot(loaded) == Snapshot(saved));
}

TEST_CASE_METHOD(ScratchFolder, "every row of a checkpoint that kept no changes counts as changed") {
  tbe::save(Trainer(two_tables()), "model");
  Trainer loaded = trained(1);
  tbe::load(loaded, "model");
  tbe::ChangedRows changed;
  loaded.changed_rows(changed);
  CHECK(changed.size() == 150);

  tbe::save(trained(1), "model");
  Trainer untracked(two_tables());
  tbe::load(untracked, "model");
  CHECK(rows_of(untracked, 1) == rows_of(trained(1), 1));
}

TEST_CASE_METHOD(ScratchFolder, "odd layouts come back") {
  const std::vector<tbe::Table> same_names{{"", 3, 1}, {"", 0, 2}, {"\"\xc3\xa9\"\n", 9, 3}, {"", 4, 5}};
  const std::vector<tbe::Table> past_the_buffer{{"long", 400'001, 3}, {"wide", 3, tbe::limits::dim}};
  for (const auto& tables : {same_names, past_the_buffer, {}}) {
    Trainer saved = trained(0, tbe::Layout(tables));
    for (int table = 0; table < saved.layout().table_count(); ++table) {
      const tbe::Span<float> state = saved.memory(table).state[1];
      std::iota(state.begin(), state.end(), static_cast<float>(table));
      saved.set_frozen(table, true);
    }
    tbe::save(saved, "model");
    Trainer loaded(tbe::Layout(tables), {}, tracking());
    tbe::load(loaded, "model");
    CHECK(Snapshot(loaded) == Snapshot(saved));
  }
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint is refused by tables of another shape") {
  tbe::save(trained(2), "model");
  const auto refused = [](const tbe::Table& item, const std::string& cause) {
    check_load_refused(trained(1, tbe::Layout({{"user", 100, 4}, item})), {"model"}, cause);
  };
  refused({"item", 50, 8}, "cannot load model: table \"item\" (id 1) has dim 8, but was saved with 7");
  refused({"item", 51, 7}, "has 51 rows, but 50 were saved");
  refused({"item", 49, 7}, "to load only the first, set its Table::id");
  refused({"film", 50, 7}, R"(table "film" (id 1) was not saved; the table with that id is "item")");
  refused(shard({"item", 50, 7}, 2, 0), "(id 2) was not saved");
  tbe::Table padded{"item", 50, 7};
  padded.padding_row = 3;
  refused(padded, "another padding row");

  Trainer other(two_tables());
  CHECK_THROWS_WITH(tbe::load(other, "absent"), "tbe: cannot load absent: No such file or directory");
  check_refused(tbe::try_load(other, "."), "not a regular file", tbe::Code::io_error);
  check_refused(tbe::try_load(other, std::vector<std::string>{}), "no files", tbe::Code::invalid_argument);
}

TEST_CASE_METHOD(ScratchFolder,
                 "a checkpoint is refused by another optimizer, setting or type, unless that is asked for") {
  tbe::save(trained(2), "model");
  tbe::Adam adam;
  adam.lr = 5;
  adam.rowwise_bias_correction = true;
  Trainer tuned(two_tables(), adam, tracking());
  check_load_refused(tuned, {"model"}, "rowwise_bias_correction is 1, but it was saved with 0");
  tbe::LoadOptions options;
  options.allow_other_settings = true;
  tbe::load(tuned, "model", options);
  CHECK(Snapshot(tuned) == Snapshot(trained(2)));

  // It has neither a tag nor settings.
  tbe::EmbeddingBags<std::int32_t, float, example::CowClip> own(two_tables());
  check_refused(tbe::try_load(own, "model", options), R"(state is ("accumulator" per row, "count" per row), but)");
  options.weights_only = true;
  tbe::load(own, "model", options);
  CHECK(rows_of(own, 1) == rows_of(tuned, 1));
  CHECK(own.step_record().step == 0);

  own.memory(1).state[1][49] = 8;
  tbe::save(own, "own");
  own.memory(1).state[1][49] = 0;
  tbe::load(own, "own");
  CHECK(own.memory(1).state[1][49] == 8);

  tbe::save(tbe::EmbeddingBags<std::int32_t, float, tbe::Adam>(two_tables()), "fp32");
  check_load_refused(trained(1), {"fp32"}, "is fp16, but was saved as fp32");
}

TEST_CASE("the built-in optimizers list every setting") {
  // Each member takes 4 bytes. Beside the settings there are `lr`, and in Adam's family two private ones.
  const auto unlisted = [](auto optimizer) { return sizeof optimizer / 4 - optimizer.settings().size(); };
  CHECK(unlisted(tbe::Adagrad{}) == 1);
  CHECK(unlisted(tbe::RowwiseAdagrad{}) == 1);
  CHECK(unlisted(tbe::LarsSgd{}) == 1);
  CHECK(unlisted(tbe::Ftrl{}) == 1);
  CHECK(unlisted(tbe::RowwiseRmspropAr{}) == 1);
  CHECK(unlisted(tbe::Adam{}) == 3);
  CHECK(unlisted(tbe::Lamb{}) == 3);
}

TEST_CASE_METHOD(ScratchFolder, "a server is made from a file alone, in every format") {
  const Trainer source = trained(1);
  const std::vector<std::int64_t> remapping(50, 3);  // Some stored rows have no id.
  for (int format = 0; format <= static_cast<int>(RowFormat::int2); ++format) {
    const std::vector<RowFormat> formats(2, static_cast<RowFormat>(format));
    Server saved(two_tables(), formats, {tbe::Bounds::fail, {}, 16, {3, 2}, {{}, remapping}});
    saved.write_rows(0, 0, rows_of(source, 0));
    saved.write_rows(1, 0, rows_of(source, 1, 0, 4));
    saved.set_version(12);
    tbe::save(saved, "served");

    const tbe::FileInfo file = tbe::inspect("served");
    CHECK(file.kind == tbe::FileKind::quantized);
    CHECK(file.layout.fingerprint() == two_tables().fingerprint());
    Server loaded(file.layout, file.formats, file.options);
    tbe::load(loaded, "served");
    CHECK(Snapshot(loaded) == Snapshot(saved));
    CHECK(loaded.encoding(1).alignment == 16);
    CHECK(loaded.memory(1).remapping[49] == 3);
    CHECK(rows_of(loaded, 0) == quantized_rows_of(source, 0, formats[0], {3, 2}));

    Server unpadded(two_tables(), formats, {tbe::Bounds::fail, {}, 1, {3, 2}, {{}, remapping}});
    tbe::load(unpadded, "served");
    CHECK(Snapshot(unpadded) == Snapshot(saved));
  }
}

TEST_CASE_METHOD(ScratchFolder, "quantized tables are refused by another format or remapping") {
  const std::vector<RowFormat> formats{RowFormat::fp8, RowFormat::int4};
  Server saved = pruned_server(two_tables(), formats, keep_every(2, 50));
  saved.write_rows(0, 0, rows_of(trained(0), 0));
  tbe::save(saved, "served");
  check_load_refused(pruned_server(two_tables(), {RowFormat::fp8, RowFormat::int2}, keep_every(2, 50)), {"served"},
                     "is int2, but was saved as int4");
  check_load_refused(pruned_server(two_tables(), formats, keep_every(4, 50)), {"served"}, "another remapping of row 2");
  check_load_refused(Server(two_tables(), formats), {"served"}, "another remapping of row 1");
  check_load_refused(Server(tbe::Layout({{"user", 100, 4}}), {RowFormat::fp8}, {tbe::Bounds::fail, {}, 1, {5, 15}}),
                     {"served"}, "another fp8");
  check_load_refused(trained(1), {"served"}, "it holds quantized tables");
}

TEST_CASE_METHOD(ScratchFolder, "a server quantizes a training checkpoint, or none of it") {
  Trainer source = trained(2);
  source.set_version(5);
  tbe::save(source, "model");
  Server server = pruned_server(two_tables(), served_formats(), keep_every(7, 50));
  tbe::load(server, "model");
  CHECK(server.version() == 5);
  CHECK(rows_of(server, 0) == quantized_rows_of(source, 0, RowFormat::int8));
  const std::vector<float> items = quantized_rows_of(source, 1, RowFormat::int4);
  for (int id = 0; id < 50; id += 7)
    CHECK(rows_of(server, 1, 7 - id / 7, 1) == std::vector(items.begin() + 7 * id, items.begin() + 7 * id + 7));

  check_load_refused(pruned_server(two_tables(), served_formats(), std::vector<std::int32_t>(50, 0)), {"model"},
                     "another remapping of row 1");
  train(source, 2);
  source.write_rows(1, 49, std::vector<float>(7, std::nanf("")));
  tbe::save(source, "model");
  check_load_refused(server, {"model"}, "row 49 of \"item.weights\" has a value that is not finite");
}

}  // namespace test
