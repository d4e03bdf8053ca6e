// CRC-32C, with the processor's instruction where it has one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "../../core/config.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Entry [k][b] is what a byte b adds to the remainder when k bytes follow it.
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

/// Extends `crc`, which is that of the bytes before these or else 0.
inline std::uint32_t crc32c(std::uint32_t crc, const void* bytes, std::int64_t size) {
  static const bool has_instruction = has_crc_instruction();
  const auto* data = static_cast<const std::byte*>(bytes);
  std::uint64_t remainder = ~crc;
  if (has_instruction) {
    for (; size >= 32; size -= 32, data += 32) remainder = crc_instructions(remainder, data);
  }
  return crc32c_by_table(~static_cast<std::uint32_t>(remainder), data, size);
}

}  // namespace detail::io
TBE_NAMESPACE_END
