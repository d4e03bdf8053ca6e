// A set of tables in the caller's memory: binding it to a device, and reading its faults.
#pragma once

#include "../detail/stages/bind.hpp"

TBE_NAMESPACE_BEGIN

/// A layout together with a description, in the caller's device memory, of where its tables are. `ops::bind` writes
/// that description; the other operations take the set.
template <class emb_t>
class TableSet {
 public:
  /// A set with no tables and no memory.
  TableSet() = default;

  /// A set that is not bound yet.
  /// @param metadata Device memory of at least `ops::metadata_bytes`, which must outlive the set.
  /// @param step A step record in device memory. Only training needs one.
  TableSet(const Layout& layout, Span<std::byte> metadata, StepRecord* step = nullptr)
      : contents_{layout, metadata, std::is_same_v<emb_t, Quantized>} {
    contents_.list.step = step;
  }

  /// The tables and the features that the set was made with.
  const Layout& layout() const { return contents_.layout; }
  /// The step record that the set was made with, in device memory, or null.
  StepRecord* step_record() const { return contents_.list.step; }
  /// Where faults are kept, in device memory, so that your own kernels can test it. It is null until the set is bound.
  FaultRecord* fault_record() const { return contents_.list.faults; }

 private:
  friend detail::Access;

  detail::BoundTables contents_;
};

namespace detail {

template <class Set>
auto& bound(Set& tables) {
  return Access::contents(tables);
}

/// The operations would pass an overlay by.
inline const BoundTables& bound(const TableSet<Quantized>& tables) {
  if (TBE_DETAIL_LIKELY(!Access::contents(tables).is_opened)) return Access::contents(tables);
  static const BoundTables refused{
      failed_layout(invalid("this call is not for a server that was opened in place; load the file instead")), {}};
  return refused;
}

}  // namespace detail

/// @details The arguments of these names mean the same in every operation on tables:
/// - `tables` must be bound, and an operation that reads or writes them refuses a set that is not.
/// - `Pooling` is Sum, Mean, Max, Sequence, a policy of your own, or a PerFeature of them. All operations on one batch
///   take the same.
/// - A `batch` has its ids and offsets in device memory. A variable one needs its `map`.
/// - `ids` are a table and a row, or a key, for each entry, in any order.
/// - The `gradient` of an output is laid out like it: a Span, a MatrixView or, on the CPU, a container.
/// - A `plan` is what `ops::plan` filled for this layout, and any other is refused.
/// - An `optimizer` is the rule and its settings, or a PerTable list. It is refused if a setting is out of range, or if
///   the tables lack a step record or the memory of a state slot.
/// - `scratch` is device memory, and is refused if it is smaller than the operation's `_bytes` function gives.
namespace ops {

/// The bytes of device memory that a TableSet with this layout needs for its metadata.
inline std::size_t metadata_bytes(const Layout& layout) { return detail::bytes_for<detail::MetadataArrays>(layout); }

/// Tells the device where a set's tables are: it writes the metadata and clears the fault record. It copies no rows.
/// @param memory A list on the host, with views of device memory for each table. It is read before the call returns.
/// @return An error if the layout is wrong, the metadata buffer is too small, or a table's memory has the wrong shape,
///   stride, alignment or pointer. The optimizer's state is checked only by an update.
template <class emb_t, class Device>
TBE_DETAIL_OUT_OF_LINE Status bind(TableSet<emb_t>& tables, std::decay_t<Span<const TableMemory<emb_t>>> memory,
                                   const Device& device) {
  const auto bytes = [&](std::size_t table) { return detail::bytes_of(memory[table]); };
  return detail::stages::bind(detail::bound(tables), {memory.size(), bytes}, device);
}

/// Points one table at new device memory. It copies no rows. Plans stay valid, and prepared updates do not. A cached
/// table needs a cache that belongs to the new rows, such as an empty one.
/// @return An error if there is no such table, or the memory has the wrong shape, stride, alignment or pointer.
template <class emb_t, class Device>
Status rebind(TableSet<emb_t>& tables, int table, const TableMemory<emb_t>& memory, const Device& device) {
  return detail::stages::rebind(detail::bound(tables), table, detail::bytes_of(memory), device);
}

/// Waits for the device, then returns its failure, or the first fault in the set's record, which it clears. No other
/// operation on tables waits. On the CPU there is never such a fault, since every operation returns its own.
template <class emb_t, class Device>
Status synchronize(const TableSet<emb_t>& tables, const Device& device) {
  TBE_DETAIL_TRY(detail::bound(tables).check());
  return detail::take_fault(tables.fault_record(), device);
}

}  // namespace ops
TBE_NAMESPACE_END
