// How the owners are set up.
#pragma once

#include "batch.hpp"
#include "table_memory.hpp"

TBE_NAMESPACE_BEGIN

/// Where an owner's tables stand in a series of checkpoints and deltas.
struct History {
  static constexpr std::uint64_t unnamed = 0;       ///< The `identity` of tables that no file has named yet.
  static constexpr std::int64_t unknown_step = -1;  ///< The `step` of tables that have taken no file.

  std::uint64_t version = 0;  ///< The publication that the tables are at, or have changed from.
  /// Tells the series from every other that counts the same versions. It is a digest of the trainer as it was when it
  /// wrote its first file.
  std::uint64_t identity = unnamed;
  /// The trainer's step when it wrote the last file that these tables took. A trainer has its own in its record.
  std::int64_t step = unknown_step;
  /// How many other calls had changed the trainer's rows by then. With the step, it orders the moments of one version.
  std::int64_t writes = 0;
};

/// How an EmbeddingBags is set up, beyond its layout and optimizer.
struct TrainingOptions {
  Bounds bounds = Bounds::fail;  ///< What to do about an id outside its table, unless the batch says otherwise.
  std::uint64_t seed = 0;        ///< The seed of `initialize` and of stochastic rounding.
  /// Where the tables, their state and the workspace get their memory. By default it is the device's allocator.
  std::optional<Allocator> allocator{};
  /// Keeps a bit for each row that says whether it has been written, for `changed_rows` and for deltas.
  bool track_changes = false;
};

/// How a QuantizedBags is set up, beyond its layout and formats.
struct QuantizedOptions {
  Bounds bounds = Bounds::fail;  ///< What to do about an id outside its table, unless the batch says otherwise.
  /// Where the tables and the workspace get their memory. By default it is the device's allocator.
  std::optional<Allocator> allocator{};
  /// Stored rows are padded to a multiple of this power of two, at most 4096. CUDA reads rows fastest at 4 or more.
  int row_alignment = 1;
  Fp8Format fp8{};  ///< The exponent of every table whose format is RowFormat::fp8.
  /// None, or one for each table, in host memory. The owner copies them. A pruned table's remapping holds, for each of
  /// its ids, the stored row or `no_row`, and the table stores rows up to the greatest of these. An empty remapping
  /// means that the table is not pruned.
  std::vector<IntegerSpan> remappings{};
};

TBE_NAMESPACE_END
