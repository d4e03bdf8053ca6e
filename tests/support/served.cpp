#include "served.hpp"

#include <cmath>
#include <tbe/encoding.hpp>

#include "trial.hpp"

namespace test {
namespace {

/// Numbers stored from the lowest bit up.
class BitReader {
 public:
  explicit BitReader(const std::uint8_t* bytes) : bytes_(bytes) {}

  double integer(int bits) {
    double value = 0;
    for (int bit = 0; bit < bits; ++bit, ++place_) value += std::ldexp(bytes_[place_ / 8] >> place_ % 8 & 1, bit);
    return value;
  }

  double real(int bits, int exponent_bits, int bias) {
    const int mantissa_bits = bits - 1 - exponent_bits;
    const double fraction = std::ldexp(integer(mantissa_bits), -mantissa_bits);
    const int exponent = static_cast<int>(integer(exponent_bits));
    const double magnitude = exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    return integer(1) == 0 ? magnitude : -magnitude;
  }

 private:
  const std::uint8_t* bytes_;
  std::size_t place_ = 0;
};

}  // namespace

Doubles reference_decode(const tbe::RowEncoding& encoding, const Bytes& rows) {
  const std::string name = tbe::name_of(encoding.format);
  const bool integer = name[0] == 'i';
  const int bits = std::stoi(name.substr(integer ? 3 : 2));
  const int bytes = (integer ? 4 : 0) + (encoding.dim * bits + 7) / 8;
  const int padded = bytes + (encoding.alignment - bytes % encoding.alignment) % encoding.alignment;
  const auto stride = static_cast<std::size_t>(padded);
  Doubles values;
  for (std::size_t start = 0; start < rows.size(); start += stride) {
    BitReader row(&rows[start]);
    const double scale = integer ? row.real(16, 5, 15) : 0;
    const double bias = integer ? row.real(16, 5, 15) : 0;
    for (int column = 0; column < encoding.dim; ++column) {
      if (integer) values.push_back(scale * row.integer(bits) + bias);
      if (name == "fp8") values.push_back(row.real(8, encoding.fp8.exponent_bits, encoding.fp8.exponent_bias));
      if (name == "fp16") values.push_back(row.real(16, 5, 15));
      if (name == "fp32" || name == "bf16") values.push_back(row.real(bits, 8, 127));
    }
  }
  return values;
}

Bytes from_hex(const std::string& digits) {
  Bytes bytes;
  for (std::size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(static_cast<std::uint8_t>(std::stoi(digits.substr(i, 2), nullptr, 16)));
  return bytes;
}

Bytes encoded(const tbe::RowEncoding& encoding, const Floats& values) {
  Bytes bytes(values.size() / static_cast<std::size_t>(encoding.dim) * static_cast<std::size_t>(encoding.stride()),
              0xee);
  require_ok(tbe::encode_rows(encoding, values, bytes));
  return bytes;
}

}  // namespace test
