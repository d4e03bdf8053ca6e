// A lookup in quantized tables of any type on any device, behind host vectors; and the formats' reference.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <tbe/core/layout.hpp>
#include <tbe/core/row_format.hpp>
#include <vector>

#include "input.hpp"
#include "reference.hpp"

namespace test {

using Bytes = std::vector<std::uint8_t>;

inline const std::vector<tbe::RowFormat> all_formats{tbe::RowFormat::fp32, tbe::RowFormat::fp16, tbe::RowFormat::bf16,
                                                     tbe::RowFormat::fp8,  tbe::RowFormat::int8, tbe::RowFormat::int4,
                                                     tbe::RowFormat::int2};

/// On the device its memory ends with its last row's last code, so that a memory checker sees any read past it.
struct ServedTable {
  tbe::RowEncoding encoding;
  Bytes rows;            // Padded as the encoding says.
  std::size_t lead = 0;  // Bytes before the first row.
  Ints remapping{};
  bool wide_remapping = false;
};

struct ServedModel {
  tbe::Layout layout;
  std::vector<ServedTable> tables;
  Spec spec{};
};

using ServedLookup = std::function<tbe::Status(const ServedModel&, const Input&, Floats& output)>;

/// By `Spec::name`.
inline std::map<std::string, ServedLookup>& served_lookups() {
  static std::map<std::string, ServedLookup> lookups;
  return lookups;
}

/// The values of encoded rows, read bit by bit. It shares no code with the library.
Doubles reference_decode(const tbe::RowEncoding& encoding, const Bytes& rows);

Bytes from_hex(const std::string& digits);

/// By the library's encoder on the host.
Bytes encoded(const tbe::RowEncoding& encoding, const Floats& values);

}  // namespace test
