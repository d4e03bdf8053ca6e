// The checksums of a file, from format version 2 on. They cover what a header means and not how it is spelled, so a
// file keeps them when another library saves the same tensors and strings in an order of its own.
#pragma once

#include "tensors.hpp"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// For CRC-32C without the processor's instruction. Entry [k][b] is what a byte b adds to the remainder when k bytes
/// follow it.
using CrcTables = std::array<std::array<std::uint32_t, 256>, 8>;

TBE_DETAIL_COLD inline CrcTables make_crc_tables() {
  CrcTables tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0x82f63b78;
      table[byte] = remainder;
    }
  }
  return tables;
}

/// Extends `crc`, which is that of the bytes before these or else 0.
inline std::uint32_t crc32c_by_table(std::uint32_t crc, const std::byte* data, std::int64_t size) {
  static const CrcTables tables = make_crc_tables();
  crc = ~crc;
  for (; size >= 8; size -= 8, data += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, data, 8);
    word ^= crc;
    const auto term = [&](unsigned byte) { return tables[7 - byte][word >> 8 * byte & 255]; };
    crc = term(0) ^ term(1) ^ term(2) ^ term(3) ^ term(4) ^ term(5) ^ term(6) ^ term(7);
  }
  for (; size > 0; --size, ++data) crc = crc >> 8 ^ tables[0][(crc ^ std::to_integer<std::uint32_t>(*data)) & 255];
  return ~crc;
}

inline bool has_crc_instruction() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  return (::getauxval(AT_HWCAP) & HWCAP_CRC32) != 0;
#else
  return false;
#endif
}

/// Takes 32 bytes into the remainder. It is assembly because that needs no compiler flag, and is as fast in a program
/// that is not optimised.
TBE_DETAIL_INLINE std::uint64_t crc_instructions(std::uint64_t remainder, const std::byte* data) {
  [[maybe_unused]] std::uint64_t words[4];
  std::memcpy(words, data, sizeof words);
#if defined(__x86_64__)
  __asm__("crc32q %1, %0\n crc32q %2, %0\n crc32q %3, %0\n crc32q %4, %0"
          : "+&r"(remainder)
          : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
#elif defined(__aarch64__)
  __asm__(
      ".arch_extension crc\n"
      "crc32cx %w0, %w0, %x1\n crc32cx %w0, %w0, %x2\n crc32cx %w0, %w0, %x3\n crc32cx %w0, %w0, %x4"
      : "+&r"(remainder)
      : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
#endif
  return remainder;
}

/// The instruction takes three cycles, but one can start in each. So three parts of this size are taken side by side.
inline constexpr std::int64_t crc_part_bytes = 5440;

/// What a remainder becomes when a part of zeros follows it: the sum of what each of its bits becomes.
inline std::uint64_t crc_after_part(std::uint64_t remainder) {
  static const auto of_bits = [] {
    const std::array<std::byte, crc_part_bytes> zeros{};
    std::array<std::uint32_t, 32> all{};
    for (unsigned bit = 0; bit < 32; ++bit) all[bit] = ~crc32c_by_table(~(1U << bit), zeros.data(), crc_part_bytes);
    return all;
  }();
  std::uint64_t sum = 0;
  for (unsigned bit = 0; bit < 32; ++bit) sum ^= (remainder >> bit & 1) * of_bits[bit];
  return sum;
}

/// Extends `crc`, which is that of the bytes before these or else 0.
inline std::uint32_t crc32c(std::uint32_t crc, const void* bytes, std::int64_t size) {
  static const bool has_instruction = has_crc_instruction();
  const auto* data = static_cast<const std::byte*>(bytes);
  std::uint64_t remainder = ~crc;
  if (has_instruction) {
    for (; size >= 3 * crc_part_bytes; size -= 3 * crc_part_bytes, data += 3 * crc_part_bytes) {
      std::uint64_t second = 0;
      std::uint64_t third = 0;
      for (const std::byte* next = data; next != data + crc_part_bytes; next += 32) {
        remainder = crc_instructions(remainder, next);
        second = crc_instructions(second, next + crc_part_bytes);
        third = crc_instructions(third, next + 2 * crc_part_bytes);
      }
      remainder = crc_after_part(crc_after_part(remainder) ^ second) ^ third;
    }
    for (; size >= 32; size -= 32, data += 32) remainder = crc_instructions(remainder, data);
  }
  return crc32c_by_table(~static_cast<std::uint32_t>(remainder), data, size);
}

inline constexpr const char* format_key = "tbe_format";
inline constexpr int format_version = 3;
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

inline std::string checksum_text(std::uint32_t crc) { return to_hex(crc).substr(8); }

template <class... Parts>
FileStatus damaged(const std::string& path, const Parts&... cause) {
  return bad_file(path, "it is damaged or was edited: ", cause...,
                  "; if it was edited on purpose, load it with Checksums::ignore (LoadOptions::checksums)");
}

TBE_DETAIL_IO_NAMESPACE_END
