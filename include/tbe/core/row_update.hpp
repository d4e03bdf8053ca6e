// The arguments of an in-place update, and the update once it is prepared.
#pragma once

#include "bag_map.hpp"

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

/// Views, in device memory, of rows in any tables and any order. A row of `no_row` keeps its place among the values.
template <class index_t>
struct RowIds {
  static_assert(detail::is_id<index_t>, "tbe: index_t must be std::int32_t, std::int64_t or std::uint64_t");

  Span<const std::int32_t> tables;  ///< For each entry, its table's place in the layout.
  Span<const index_t> rows;         ///< For each entry, its id in that table.
};

/// A stored row of a table.
struct TableRow {
  int table = 0;         ///< The table's place in the layout.
  std::int64_t row = 0;  ///< The row. In a pruned table it counts stored rows, not ids.
};

/// The caller's copies of some rows, in device memory, which an update keeps in step with the tables.
struct RowCache {
  MatrixView<std::byte> rows{};      ///< A slot for each cached row, in its table's format.
  Span<const std::int32_t> slots{};  ///< For each entry of the update: the slot that holds its row, or -1.
};

/// The optional settings of an in-place update.
struct UpdateOptions {
  bool reset_state = false;  ///< Sets the optimizer state of the rows back to its initial values.
  int row_alignment = 1;     ///< Of values given as bytes: each row is padded to a multiple of this.
  RowCache cache{};          ///< Optional: copies of rows that receive the same bytes as the tables.
};

/// Rows that have been checked, deduplicated and encoded: an opaque view of the caller's device memory, which
/// `ops::prepare_update` fills. It does not refer to the ids or the values.
class PreparedUpdate {
 public:
  /// An update with no memory.
  PreparedUpdate() = default;
  /// An empty update in `storage`, which is device memory of at least `ops::update_bytes`.
  explicit PreparedUpdate(Span<std::byte> storage) : storage_(storage) {}

  /// The number of its entries, including dropped and duplicate ones.
  std::int64_t size() const { return contents_.entries; }

 private:
  friend detail::Access;

  Span<std::byte> storage_;
  detail::UpdateHeader contents_;
};

/// Some of the entries of a prepared update. It may reach past the last.
struct UpdateSlice {
  std::int64_t first = 0;           ///< The first entry.
  std::int64_t count = 0x7fffffff;  ///< How many entries to take.
};

TBE_NAMESPACE_END
