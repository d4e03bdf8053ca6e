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
  /// Tells the series from others with the same versions. It is a digest of the trainer when it wrote its first file.
  std::uint64_t identity = unnamed;
  /// The trainer's step when it wrote the last file that these tables took. A trainer has its own in its record.
  std::int64_t step = unknown_step;
  /// How many other calls had changed the trainer's rows by then. With the step, it orders the moments of one version.
  std::int64_t writes = 0;
};

/// How an EmbeddingBags is set up, beyond its layout and optimizer.
struct TrainingOptions {
  Bounds bounds = Bounds::fail;          ///< What to do about an id outside its table, unless the batch says otherwise.
  std::uint64_t seed = 0;                ///< The seed of `initialize` and of stochastic rounding.
  std::optional<Allocator> allocator{};  ///< For the tables, their state and the workspace. By default the device's.
  bool track_changes = false;            ///< Notes written rows in one bit each, for `changed_rows` and for deltas.
};

/// How a QuantizedBags is set up, beyond its layout and formats.
struct QuantizedOptions {
  Bounds bounds = Bounds::fail;          ///< What to do about an id outside its table, unless the batch says otherwise.
  std::optional<Allocator> allocator{};  ///< For the tables and the workspace. By default it is the device's.
  /// Stored rows are padded to a multiple of this power of two, at most 4096. CUDA reads rows fastest at 4 or more.
  int row_alignment = 1;
  Fp8Format fp8{};  ///< The exponent of every table whose format is RowFormat::fp8.
  /// None, or one for each table, in host memory; the owner copies them. Each is empty unless its table is pruned. It
  /// then holds the stored row or `no_row` for each id, and the table stores rows up to the greatest of these.
  std::vector<IntegerSpan> remappings{};
};

TBE_NAMESPACE_END
