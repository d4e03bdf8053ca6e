// QuantizedBags: filling it, and updating it in place.
#include <algorithm>
#include <limits>

#include "row_lists.hpp"
#include "served_lookup.hpp"

namespace test {
namespace {

using tbe::Code;
using tbe::RowFormat;

const CompiledLookup sum({}, served_lookup<std::int32_t, tbe::Sum, float>);

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

tbe::RowEncoding unpadded(const Served& served, std::int64_t table) {
  tbe::RowEncoding form = served.encoding(static_cast<int>(table));
  form.alignment = 1;
  return form;
}

/// An update of random rows, with the tables that it must leave.
struct RandomUpdate {
  Ints tables;
  Ints rows;
  Floats floats;
  Bytes bytes;
  std::vector<Bytes> expected;

  RandomUpdate(const Served& served, int entries, int alignment, Random& random) : expected(stored(served)) {
    for (int entry = 0; entry < entries; ++entry) {
      const int table = static_cast<int>(tables.emplace_back(random.below(served.layout().table_count())));
      const std::int64_t row =
          rows.emplace_back(random.one_in(8) ? -1 : random.below(served.layout().table(table).rows));
      tbe::RowEncoding form = served.encoding(table);
      form.alignment = alignment;
      const Floats values = random.rough_values(static_cast<std::size_t>(form.dim));
      const Bytes row_bytes = encoded(form, values);
      floats.insert(floats.end(), values.begin(), values.end());
      bytes.insert(bytes.end(), row_bytes.begin(), row_bytes.end());
      if (row >= 0)
        std::copy_n(row_bytes.begin(), form.row_bytes(), tbe::Span(expected)[table].begin() + row * form.row_bytes());
    }
  }
};

TEST_CASE("a served model is written, looked up and read") {
  tbe::Table item("item", 50, 6);
  item.placement = tbe::Placement::managed;
  const tbe::Layout layout({{"user", 10, 64}, item}, {0, 1, 1});
  Served served(layout, {RowFormat::int8, RowFormat::int4}, make_device());
  Random random;
  Reference reference(layout, {});
  const Floats values = random.rough_values(640);
  served.write_rows(0, 0, values);
  reference.tables[0].weights = reference_decode(served.encoding(0), encoded(served.encoding(0), values));
  const Bytes padded = encoded({RowFormat::int4, 6, 16}, random.rough_values(240));
  served.write_encoded_rows(1, 10, padded, 16);
  const Doubles items = reference_decode({RowFormat::int4, 6, 16}, padded);
  std::copy(items.begin(), items.end(), reference.tables[1].weights.begin() + 60);

  const Input input = random.batch(layout, {5, 6, true, 2});
  const MirroredBatch<std::int32_t> mirrored(input);
  const Mirror<float> output(served.output_shape(mirrored.batch).size());
  served.forward(mirrored.batch, output.span());
  require_close(output.floats(), reference.forward(input));
  Floats read(300);
  served.read_rows(1, 0, read);
  require_close(read, reference.tables[1].weights, 1e-7);
  Bytes read_bytes(padded.size(), 1);
  served.read_encoded_rows(1, 10, read_bytes, 16);
  REQUIRE(read_bytes == padded);

  require_error(served.try_write_rows(1, 49, Floats(12)), Code::invalid_argument, {"2 rows from row 49"});
  require_error(served.try_write_encoded_rows(1, 0, padded), Code::invalid_argument, {"640 bytes", "take 7"});
  require_error(served.try_read_rows(2, 0, read), Code::invalid_argument, {"no table 2"});
}

TEST_CASE("a served model that makes no sense is refused") {
  const auto refuses = [](const std::vector<RowFormat>& formats, const tbe::QuantizedOptions& options,
                          const std::string& words) {
    std::optional<Served> served;
    require_error(Served::try_create(served, layout_of({4, 4}, 3), formats, options), Code::invalid_argument, {words});
  };
  const std::vector<RowFormat> two(2, RowFormat::int2);
  const Ints past{0, 3, 1};
  refuses({RowFormat::int8}, {}, "1 row formats");
  refuses(two, {tbe::Bounds::fail, {}, 12}, "power of two");
  refuses(two, {tbe::Bounds::fail, {}, 1, {}, {past}}, "1 remappings");
  refuses(two, {tbe::Bounds::fail, {}, 1, {}, {{}, past}}, "table 1 remaps row 1 to 3");
  refuses(two, {tbe::Bounds::fail, {}, 1, {}, {{past.data(), 2}, {}}}, "its remapping has 2");
}

TEST_CASE("the device quantizes to the host's bytes, and dequantizes them") {
  Random random;
  for (const int dim : {1, 3, 5, 32, 131}) {
    Served served(layout_of(std::vector<int>(7, dim), 12), all_formats, {tbe::Bounds::fail, {}, 8}, make_device());
    Floats values = random.rough_values(tbe::Shape{10, dim}.size());
    std::fill_n(values.begin(), dim, 3.3F);
    std::transform(values.begin() + dim, values.begin() + 2 * dim, values.begin() + dim,
                   [](float x) { return x * 1e-30F; });
    std::transform(values.begin() + 2 * dim, values.begin() + 3 * dim, values.begin() + 2 * dim,
                   [](float x) { return x + 200; });
    const Mirror<float> on_device(values);
    const Mirror<tbe::Half> halves(values);
    for (int table = 0; table < 7; ++table) {
      const tbe::RowEncoding form = unpadded(served, table);
      Bytes rows(static_cast<std::size_t>(10 * form.stride()));
      served.quantize(table, 0, tbe::MatrixView(halves.span().data(), 10, dim));
      served.read_encoded_rows(table, 0, rows);
      REQUIRE(rows == encoded(form, halves.floats()));
      served.quantize(table, 2, tbe::MatrixView(on_device.span().data(), 10, dim));
      served.read_encoded_rows(table, 2, rows);
      REQUIRE(rows == encoded(form, values));
      const Mirror<float> decoded(values.size());
      served.dequantize(table, 2, {decoded.span().data(), 10, dim});
      require_close(decoded.floats(), reference_decode(form, rows), 0x1p-24);
    }
    require_error(finished(served, served.try_quantize(4, 3, tbe::MatrixView(on_device.span().data(), 10, dim))),
                  Code::bad_row, {"table 4 has no row 12"});
    require_error(finished(served, served.try_dequantize(4, -1, {on_device.span().data(), 1, dim})), Code::bad_row,
                  {"no row -1"});
  }
}

TEST_CASE("what a format cannot hold is reported with its table and row, and changes nothing") {
  for (const int dim : {1, 3, 5}) {
    Served served(layout_of(std::vector<int>(7, dim), 4), all_formats, make_device());
    const std::vector<Bytes> before = stored(served);
    for (int table = 0; table < 7; ++table) {
      for (const float value : {not_a_number, infinity, -infinity, 1e38F, -7e4F}) {
        const RowFormat format = served.encoding(table).format;
        if (std::isfinite(value) && format != RowFormat::fp16 && format < RowFormat::int8) continue;
        Floats values(tbe::Shape{2, dim}.size(), 1);
        values.back() = value;
        const std::vector<std::string> words{"table " + std::to_string(table) + ", row 3"};
        require_error(served.try_write_rows(table, 2, values), Code::bad_value, words);
        require_error(update(served, RowList({table, table}, {0, 3}).ids(), values), Code::bad_value, words);
        const Mirror<float> on_device(values);
        require_error(finished(served, served.try_quantize(table, 2, tbe::MatrixView(on_device.span().data(), 2, dim))),
                      Code::bad_value, words);
      }
    }
    REQUIRE(stored(served) == before);
  }
}

TEST_CASE("updates of many tables: the last duplicate wins, and gathering is the inverse") {
  for (std::uint64_t seed = 1; seed <= 6; ++seed) {
    Random random(seed);
    std::vector<tbe::Table> tables;
    for (int table = 0; table < 9; ++table) {
      tables.emplace_back("table", 1 + random.below(60), random.one_in(3) ? 64 : 1 + random.below(70));
      if (random.one_in(3)) tables.back().placement = tbe::Placement::managed;
    }
    std::vector<RowFormat> formats = all_formats;
    formats.resize(9, RowFormat::int4);
    Served served(tbe::Layout(tables), formats, {tbe::Bounds::fail, {}, 1 << random.below(5)},
                  make_device(Spec{}.with(&Spec::threads, 3)));
    const int entries = seed == 1 ? 4000 : 150;

    const RandomUpdate from_floats(served, entries, 1, random);
    require_ok(update(served, RowList(from_floats.tables, from_floats.rows).ids(), from_floats.floats));
    REQUIRE(stored(served) == from_floats.expected);

    const int alignment = 1 + random.below(20);
    const RandomUpdate from_bytes(served, entries, alignment, random);
    const RowList<std::int64_t> list(from_bytes.tables, from_bytes.rows);
    require_ok(update(served, list.ids(), from_bytes.bytes, {false, alignment}));
    REQUIRE(stored(served) == from_bytes.expected);

    Bytes bytes;
    Doubles values;
    for (std::size_t entry = 0; entry < from_bytes.rows.size(); ++entry) {
      const tbe::RowEncoding form = unpadded(served, from_bytes.tables[entry]);
      Bytes row(static_cast<std::size_t>(form.row_bytes()));
      if (from_bytes.rows[entry] >= 0)
        served.read_encoded_rows(static_cast<int>(from_bytes.tables[entry]), from_bytes.rows[entry], row);
      bytes.insert(bytes.end(), row.begin(), row.end());
      for (const double value : reference_decode(form, row)) values.push_back(value);
    }
    REQUIRE(gathered<std::uint8_t>(served, list.ids(), bytes.size()) == bytes);
    require_close(gathered<float>(served, list.ids(), values.size()), values, 0x1p-24);
  }
}

TEST_CASE("one bad table, row or size refuses a whole update") {
  Served served(layout_of({2, 3}, 5), {RowFormat::int8, RowFormat::fp32}, make_device());
  const std::vector<Bytes> before = stored(served);
  const auto refuses = [&](const Ints& tables, const Ints& rows, std::size_t values, Code code,
                           const std::string& words) {
    const RowList<std::int64_t> list(tables, rows);
    require_error(update(served, list.ids(), Floats(values, 1)), code, {words});
    const Mirror<float> output(Floats(values, 7));
    require_error(finished(served, served.try_gather_rows(list.ids(), output.span())), code, {words});
    REQUIRE(output.floats() == Floats(values, 7));
    REQUIRE(stored(served) == before);
  };
  refuses({0, 2}, {1, 0}, 4, Code::bad_table, "no table 2 (row 0, entry 1): the layout has 2");
  refuses({-1, 7}, {-1, 0}, 4, Code::bad_table, "no table -1");
  refuses({1, 0}, {1, 5}, 5, Code::bad_row, "table 0 has no row 5 (entry 1): it has 5 rows");
  refuses({1, 0}, {-2, 5}, 5, Code::bad_row, "table 1 has no row -2");
  refuses({1, 0}, {1, 0x100000001}, 5, Code::bad_row, "no row 4294967297");
  refuses({1, 0}, {1, -1}, 3, Code::bad_size, "have 3 elements, but the listed rows need 5");
  refuses({1, 0}, {1, 2}, 6, Code::bad_size, "have 6 elements");
  refuses({}, {}, 1, Code::bad_size, "need 0");
  refuses({1}, {1, 2}, 3, Code::invalid_argument, "1 tables, but 2 rows");
  require_error(update(served, RowList({0}, {1}).ids(), Bytes(6), {false, 4}), Code::bad_size, {"need 8"});
  require_ok(update(served, RowList({}, {}).ids(), Floats{}));
  require_ok(update(served, RowList({0}, {-1}).ids(), Floats{not_a_number, 1}));
  REQUIRE(stored(served) == before);
}

TEST_CASE("an update goes through the remapping") {
  const std::vector<std::int32_t> narrow{-1, 1, 0, 1, -1};
  const Ints wide{-1, -1, -1, -1, 0};
  Served served(layout_of({1, 1, 1}, 5), std::vector(3, RowFormat::fp16),
                {tbe::Bounds::fail, {}, 1, {}, {narrow, wide, {}}}, make_device());
  REQUIRE(served.memory(0).rows.rows == 2);
  const RowList list({0, 0, 0, 0, 1, 1, 2}, {3, 2, 1, 4, 4, 0, 4});
  require_ok(update(served, list.ids(), Floats{1, 2, 3, 4, 5, 6, 7}));
  REQUIRE(stored(served) == std::vector{from_hex("00400042"), from_hex("0045"), from_hex("00000000000000000047")});
  REQUIRE(gathered<float>(served, list.ids(), 7) == Floats{3, 2, 3, 0, 5, 0, 7});
  require_error(update(served, RowList({0}, {5}).ids(), Floats{1}), Code::bad_row, {"it has 5 rows"});

  const std::int64_t outside = 1;
  tbe::check(Device().copy(const_cast<void*>(served.memory(1).remapping.data()), &outside, sizeof outside));
  require_error(update(served, RowList({1}, {0}).ids(), Floats{1}), Code::bad_remapping,
                {"table 1 remaps row 0", "1 stored"});
}

TEST_CASE("a prepared update needs neither its ids nor its values, and commits in slices in any order") {
  Random random;
  Served served(layout_of({3, 8, 17, 5, 64, 9, 2}, 20), all_formats, make_device());
  tbe::UpdateBuffer buffer;
  for (const bool from_bytes : {false, true}) {
    const std::vector<Bytes> before = stored(served);
    const RandomUpdate change(served, 300, 1, random);
    if (from_bytes) {
      served.prepare_update(RowList(change.tables, change.rows).ids(), Mirror<std::uint8_t>(change.bytes).span(),
                            buffer);
    } else {
      served.prepare_update(RowList(change.tables, change.rows).ids(), Mirror<float>(change.floats).span(), buffer);
    }
    REQUIRE(buffer.size() == 300);
    REQUIRE(stored(served) == before);
    for (std::int64_t first = 320; first >= 0; first -= 64) served.commit(buffer, {first, 64});
    REQUIRE(stored(served) == change.expected);
  }

  Served other(served.layout(), std::vector(7, RowFormat::int2), make_device());
  require_error(other.try_commit(buffer), Code::invalid_argument, {"for these tables"});
  require_error(served.try_commit(buffer, {-1, 5}), Code::invalid_argument, {"first entry -1"});
  const std::vector<Bytes> before = stored(served);
  const tbe::Status prepared =
      served.try_prepare_update(RowList({0, 0}, {0, 20}).ids(), Mirror<float>(Floats(6, 1)).span(), buffer);
  require_error(finished(served, prepared), Code::bad_row, {"no row 20"});
  REQUIRE(served.try_commit(buffer).ok() == !Device::on_host);
  REQUIRE(stored(served) == before);
}

TEST_CASE("an update keeps a row cache in step") {
  Served served(layout_of({2, 4}, 5), {RowFormat::fp8, RowFormat::fp8}, make_device());
  const Mirror<std::byte> cache(Bytes(12, 0xee));
  const auto update_with = [&](const Ints& slots, int width) {
    const Mirror<std::int32_t> on_device(slots);
    return update(served, RowList({0, 1, 0, 0, 1}, {3, 1, -1, 3, 2}).ids(),
                  from_hex("0102"
                           "03040506"
                           "0708"
                           "090a"
                           "0b0c0d0e"),
                  {false, 1, {{cache.span().data(), 3, width, 4}, on_device.span()}});
  };
  const auto cached = [&] {
    return to_host<std::uint8_t>({reinterpret_cast<const std::uint8_t*>(cache.span().data()), 12});
  };
  const std::vector<Bytes> before = stored(served);
  require_error(update_with({0, 3, 1, -1, -1}, 4), Code::bad_slot, {"table 1, row 1 (entry 1) has cache slot 3"});
  require_error(update_with({0, 2, 1, -1, -1}, 3), Code::bad_slot, {"cache slot 2"});
  require_error(update_with({0, 2}, 4), Code::invalid_argument, {"2 slots", "5 rows"});
  REQUIRE(stored(served) == before);
  REQUIRE(cached() == Bytes(12, 0xee));
  // Only the superseded entry knows the first row's slot.
  require_ok(update_with({0, 2, 1, -1, -1}, 4));
  REQUIRE(cached() == from_hex("090aeeee"
                               "eeeeeeee"
                               "03040506"));
  REQUIRE(stored(served)[0] == from_hex("000000000000090a0000"));
}

}  // namespace
}  // namespace test
