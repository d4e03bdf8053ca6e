// How the owners are set up.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "allocator.hpp"
#include "batch.hpp"
#include "config.hpp"
#include "integer_span.hpp"
#include "row_format.hpp"

TBE_NAMESPACE_BEGIN

/// How an EmbeddingBags is set up, beyond its layout and optimizer.
struct TrainingOptions {
  Bounds bounds = Bounds::fail;
  std::uint64_t seed = 0;
  /// By default the device's own.
  std::optional<Allocator> allocator{};
  /// Keeps a bit for each row, for `changed_rows`.
  bool track_changes = false;
};

/// How a QuantizedBags is set up, beyond its layout and formats.
struct QuantizedOptions {
  Bounds bounds = Bounds::fail;
  /// By default the device's own.
  std::optional<Allocator> allocator{};
  /// Stored rows are padded to a multiple of this power of two. CUDA reads rows fastest at 4 or more.
  int row_alignment = 1;
  Fp8Format fp8{};
  /// None, or one for each table, in host memory and copied. A pruned table's holds, for each of its rows, the stored
  /// row or `no_row`, and the table stores rows up to the greatest. An empty one means that the table is not pruned.
  std::vector<IntegerSpan> remappings{};
};

TBE_NAMESPACE_END
