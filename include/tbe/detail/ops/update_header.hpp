// What the host knows of an in-place update.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/matrix_view.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Floats, or encoded rows if `alignment` is not 0.
struct RowValues {
  const void* data = nullptr;
  std::int64_t size = 0;
  int alignment = 0;

  TBE_HOST_DEVICE bool encoded() const { return alignment != 0; }
};

/// What the host knows of a prepared update.
struct UpdateHeader {
  std::int32_t entries = 0;
  std::int64_t staged_bytes = 0;
  const std::byte* borrowed = nullptr;  // The caller's encoded rows, where an update is committed at once.
  bool at_once = false;                 // It is committed whole, so a host may leave its duplicates in.
  bool reset_state = false;
  MatrixView<std::byte> cache;
  bool cached = false;
  bool keyed = false;           // Its storage also has a list of its keys.
  std::uint64_t encodings = 0;  // The fingerprint of the tables; 0 until filled.
};

}  // namespace detail
TBE_NAMESPACE_END
