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
  /// What to do about an id outside its table, unless the batch says otherwise.
  Bounds bounds = Bounds::fail;
  /// The seed of `initialize` and of stochastic rounding.
  std::uint64_t seed = 0;
  /// Where the tables, their state and the workspace get their memory. By default it is the device's allocator.
  std::optional<Allocator> allocator{};
  /// Keeps a bit for each row that says whether it has been written, for `changed_rows` and for deltas.
  bool track_changes = false;
};

/// How a QuantizedBags is set up, beyond its layout and formats.
struct QuantizedOptions {
  /// What to do about an id outside its table, unless the batch says otherwise.
  Bounds bounds = Bounds::fail;
  /// Where the tables and the workspace get their memory. By default it is the device's allocator.
  std::optional<Allocator> allocator{};
  /// Stored rows are padded to a multiple of this power of two, at most 4096. CUDA reads rows fastest at 4 or more.
  int row_alignment = 1;
  /// The exponent of every table whose format is RowFormat::fp8.
  Fp8Format fp8{};
  /// None, or one for each table, in host memory. The owner copies them. A pruned table's remapping holds, for each of
  /// its ids, the stored row or `no_row`, and the table stores rows up to the greatest of these. An empty remapping
  /// means that the table is not pruned.
  std::vector<IntegerSpan> remappings{};
};

TBE_NAMESPACE_END
