// The checksums of a file, from format version 2 on. They cover what a header means and not how it is spelled, so a
// file keeps them when another library saves the same tensors and strings in an order of its own.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

#include "../../core/config.hpp"
#include "crc32c.hpp"
#include "tensors.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

inline constexpr const char* format_key = "tbe_format";
inline constexpr const char* format_version = "3";
inline constexpr const char* header_checksum_key = "tbe_checksum";
/// The tensor with a checksum for each block of the others. Each is stored XORed with the header's, so that one file's
/// tensors do not pass under another's header.
inline constexpr const char* checksums_name = "__checksums__";
inline constexpr std::int64_t block_bytes = 1 << 16;

/// The blocks of a tensor that hold any of some of its bytes.
inline Range blocks_of(Range bytes) {
  return bytes.size() > 0 ? Range{bytes.begin / block_bytes, divide_up(bytes.end, block_bytes)} : Range{};
}

/// Gives each tensor its `first_block`, and returns the number of blocks.
inline std::int64_t number_blocks(Header& header) {
  std::int64_t blocks = 0;
  for (auto& [name, tensor] : header.tensors) {
    tensor.first_block = blocks;
    if (name != checksums_name) blocks += divide_up(tensor.bytes.size(), block_bytes);
  }
  return blocks;
}

TBE_DETAIL_COLD inline std::uint32_t checksum_of(const Header& header) {
  std::uint32_t crc = 0;
  const auto add = [&](const std::string& part) {
    const std::int64_t size = size_of(part);
    crc = crc32c(crc32c(crc, &size, sizeof size), part.data(), size);
  };
  for (const auto& [key, value] : header.metadata) {
    if (key == header_checksum_key) continue;
    add(key);
    add(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    add(name);
    add(tensor.form());
  }
  return crc;
}

inline std::string checksum_text(std::uint32_t crc) {
  char digits[9];
  static_cast<void>(std::snprintf(digits, sizeof digits, "%08x", crc));
  return digits;
}

template <class... Parts>
FileStatus damaged(const std::string& path, const Parts&... cause) {
  return bad_file(path, "it is damaged or was edited: ", cause...,
                  "; if it was edited on purpose, load it with Checksums::ignore (LoadOptions::checksums)");
}

}  // namespace detail::io
TBE_NAMESPACE_END
