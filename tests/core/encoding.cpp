// The row formats on the host. Devices are held to these bytes in backend/serving.cpp.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tbe/encoding.hpp>

#include "../support/served.hpp"
#include "../support/trial.hpp"

namespace test {
namespace {

using tbe::RowFormat;

// An ordinary row, a constant that fp16 cannot hold, a narrow range far from zero, and subnormal halves. The bytes
// below are those that fbgemm-gpu-cpu 1.9.0 gave for them.
const Floats some_rows{0.1F,    -0.7F,    0.33F,    1.9F, -2.45F,  0,     0.6251F, 1.2F,     //
                       3.3F,    3.3F,     3.3F,     3.3F, 3.3F,    3.3F,  3.3F,    3.3F,     //
                       1000.5F, 1001.25F, 1000.75F, 1002, 1000.5F, 1001,  1003.5F, 1000.6F,  //
                       1e-6F,   3e-6F,    -2e-6F,   0,    5e-7F,   2e-6F, 1e-6F,   -1e-6F};

TEST_CASE("rows encode to FBGEMM's bytes") {
  // FBGEMM loses the last row in the integer formats, and clamps the third in the default fp8.
  const Floats wide_rows(some_rows.begin(), some_rows.begin() + 24);
  Floats small_rows = some_rows;
  small_rows.erase(small_rows.begin() + 16, small_rows.begin() + 24);
  REQUIRE(encoded({RowFormat::int8, 8}, wide_rows) ==
          from_hex("5e24e6c09567a3ff0090b4d600009a4200000000000000000622d16300401580002aff08"));
  REQUIRE(encoded({RowFormat::int4, 8}, wide_rows) == from_hex("a434e6c069fa80db6a839a42ffffffff6632d1634081300f"));
  REQUIRE(encoded({RowFormat::int2, 8}, wide_rows) == from_hex("cd3de6c0e6e8448c9a42ffff003cd1638430"));
  REQUIRE(encoded({RowFormat::fp8, 8}, small_rows) == from_hex("1db32b3fc200323a45454545454545450000800000000080"));
  REQUIRE(encoded({RowFormat::fp8, 8, 1, {5, 15}}, some_rows) ==
          from_hex("2eba3540c100393d434343434343434364646464646464640000800000000080"));
  REQUIRE(encoded({RowFormat::int8, 4}, {-1, 0, 0.5F, 2}) == from_hex("062200bc005580ff"));
  REQUIRE(encoded({RowFormat::int4, 4, 8}, {-1, 0, 0.5F, 2}) == from_hex("663200bc50f80000"));
  REQUIRE(encoded({RowFormat::int2, 4}, {-1, 0, 0.5F, 2}) == from_hex("003c00bce4"));
  REQUIRE(encoded({RowFormat::int4, 3}, {2, 2, 2}) == from_hex("003c00400000"));
  REQUIRE(tbe::RowEncoding{RowFormat::int4, 100}.stride() == 54);
  REQUIRE(tbe::RowEncoding{RowFormat::int4, 100, 16}.stride() == 64);
}

TEST_CASE("PyTorch's fused rows convert, both ways") {
  const std::map<RowFormat, std::string> fused_samples{
      {RowFormat::int8,
       "9567a3ff0090b4d6f2be8b3ccdcc1cc0"
       "00000000000000000000000033335340"
       "00401580002aff08c1c0403c00207a44"
       "99fe00667fcc99331a6ea832bd3706b6"},
      {RowFormat::int4, "69fa80dba434e6c0ffffffff6a839a424081300f6632d163e860b73806002280"},
      {RowFormat::int2, "e6e8cd3de6c0ffff448c9a428430003cd1634e6a1c002280"}};
  for (const auto& [format, digits] : fused_samples) {
    const tbe::RowEncoding form{format, 8, 16};
    const Bytes fused = from_hex(digits);
    Bytes rows(64, 0xee);
    require_ok(tbe::from_fused_rows(form, fused, rows));
    // The last row is one that PyTorch loses.
    REQUIRE(std::equal(rows.begin(), rows.begin() + 48, encoded(form, some_rows).begin()));
    Bytes back(fused.size());
    Bytes again(rows.size());
    require_ok(tbe::to_fused_rows(form, rows, back));
    require_ok(tbe::from_fused_rows(form, back, again));
    REQUIRE(again == rows);
    REQUIRE((back == fused) == (format != RowFormat::int8));
  }
  const Bytes huge_bias = from_hex("000000803f00007a49");
  Bytes row(5);
  require_error(tbe::from_fused_rows({RowFormat::int8, 1}, huge_bias, row), tbe::Code::invalid_argument,
                {"row 0", "cannot hold"});
  require_error(tbe::from_fused_rows({RowFormat::fp16, 1}, huge_bias, row), tbe::Code::invalid_argument, {"not fp16"});
}

TEST_CASE("decoding is exact, and encoding is within half a step") {
  Random random;
  const std::map<RowFormat, double> half_steps{{RowFormat::fp32, 0},
                                               {RowFormat::fp16, 0x1p-12},
                                               {RowFormat::bf16, 0x1p-9},
                                               {RowFormat::fp8, 0x1p-5},
                                               {RowFormat::int8, 1.0 / 255 + 0x1p-9},
                                               {RowFormat::int4, 1.0 / 15 + 0x1p-9},
                                               {RowFormat::int2, 1.0 / 3 + 0x1p-9}};
  for (const auto& [format, error] : half_steps) {
    for (const int dim : {1, 2, 3, 5, 7, 16, 33, 130}) {
      const tbe::RowEncoding form{format, dim, 1 + random.below(20)};
      const Floats values = random.rough_values(tbe::Shape{9, dim}.size());
      const Bytes rows = encoded(form, values);
      Floats decoded(values.size());
      require_ok(tbe::decode_rows(form, rows, decoded));
      require_close(decoded, reference_decode(form, rows), 0x1p-24);
      require_close(values, reference_decode(form, rows), error);
    }
  }
}

TEST_CASE("a row with a tiny range survives in an integer format") {
  const auto [format, codes] =
      GENERATE(std::pair(RowFormat::int8, 255), std::pair(RowFormat::int4, 15), std::pair(RowFormat::int2, 3));
  const float low = GENERATE(0.0F, -1e-6F, 1e-6F, -3e-5F);
  const float range = GENERATE(2e-7F, 2e-6F);
  const tbe::RowEncoding form{format, 3};
  const std::vector<float> row{low, low + range / 3, low + range};
  std::vector<std::byte> bytes(static_cast<std::size_t>(form.stride()));
  std::vector<float> decoded(row.size());
  REQUIRE(tbe::encode_rows(form, row, bytes).ok());
  REQUIRE(tbe::decode_rows(form, bytes, decoded).ok());
  // The bias and the scale are each within one gap of the smallest fp16 values, and a value within half a scale.
  const float scale = (range + 0x1p-24F) / static_cast<float>(codes) + 0x1p-24F;
  for (std::size_t column = 0; column < row.size(); ++column)
    CHECK(std::abs(decoded[column] - row[column]) <= scale / 2);
}

TEST_CASE("fp8 rounds to nearest, ties to even, and refuses what would round past its largest value") {
  for (const tbe::Fp8Format fp8 : {tbe::Fp8Format{}, {5, 15}, {2, 0}, {3, 63}}) {
    const tbe::RowEncoding form{RowFormat::fp8, 1, 1, fp8};
    const auto value_of = [&](int code) {
      return static_cast<float>(reference_decode(form, {static_cast<std::uint8_t>(code)})[0]);
    };
    const int largest = 127 - (128 >> fp8.exponent_bits);
    for (int code = 0; code < largest; ++code) {
      const float tie = (value_of(code) + value_of(code + 1)) / 2;
      const Bytes codes = encoded(form, {value_of(code), std::nextafter(tie, 0.0F), tie, -std::nextafter(tie, 1e30F)});
      REQUIRE(std::vector<int>(codes.begin(), codes.end()) ==
              std::vector<int>{code, code, code + code % 2, 129 + code});
    }
    const float too_large = value_of(largest) + (value_of(largest) - value_of(largest - 1)) / 2;
    REQUIRE(encoded(form, {std::nextafter(too_large, 0.0F)})[0] == largest);
    Bytes row(1);
    for (const float value : {too_large, -too_large, 1e30F}) {
      const Floats values{value};
      require_error(tbe::encode_rows(form, values, row), tbe::Code::invalid_argument, {"cannot hold"});
    }
  }
}

TEST_CASE("bad arguments of the host's encoder") {
  const Floats values{1, 2, 3, std::numeric_limits<float>::infinity()};
  Bytes rows(12, 7);
  const auto refuses = [&](const tbe::RowEncoding& form, const std::string& words) {
    require_error(tbe::encode_rows(form, values, rows), tbe::Code::invalid_argument, {words});
    REQUIRE(rows == Bytes(12, 7));
  };
  refuses({RowFormat::int8, 2}, "row 1 has a value");
  refuses({RowFormat::int8, 3}, "not whole rows of 3");
  refuses({RowFormat::int4, 2}, "2 rows need 10");
  refuses({RowFormat::int8, 0}, "dim 0");
  refuses({RowFormat::int8, 2, 0}, "alignment is 0");
  refuses({RowFormat::fp8, 2, 1, {6, 7}}, "exponent bits");
  refuses({static_cast<RowFormat>(9), 2}, "9 is no row format");
  REQUIRE(tbe::row_format_named("int4") == RowFormat::int4);
  REQUIRE(!tbe::row_format_named("int3"));
}

}  // namespace
}  // namespace test
