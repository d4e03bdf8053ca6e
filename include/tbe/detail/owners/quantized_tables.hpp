// From the formats and options of a QuantizedBags to the shapes and the remappings of its stored tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/options.hpp"
#include "table_store.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status count_stored_rows(int index, const Table& table, const IntegerSpan& remapping, std::int64_t& stored) {
  if (size_of(remapping) != table.rows)
    return invalid("table {} has {} rows, but its remapping has {}", index, table.rows, remapping.size());
  if (lacks_memory(remapping)) return invalid("the remapping of table {} is a null pointer", index);
  stored = 0;
  for (std::int64_t row = 0; row < table.rows; ++row) {
    if (PlainResolver{static_cast<std::uint32_t>(table.rows)}.resolve(remapping[row]).bad)
      return invalid("table {} remaps row {} to {}, outside its {} rows", index, row, remapping[row], table.rows);
    stored = max(stored, remapping[row] + 1);
  }
  return {};
}

/// Checks the settings, and gives each table its shape. The remappings are still those on the host.
inline Status shape_quantized(Span<StoredTable> tables, const Layout& layout, const std::vector<RowFormat>& formats,
                              const QuantizedOptions& options) {
  if (size_of(formats) != layout.table_count())
    return invalid("the layout has {} tables, but there are {} row formats", layout.table_count(), formats.size());
  if (!options.remappings.empty() && options.remappings.size() != formats.size())
    return invalid("the layout has {} tables, but there are {} remappings", formats.size(), options.remappings.size());
  TBE_DETAIL_TRY(check_alignment(options.row_alignment));
  if ((options.row_alignment & (options.row_alignment - 1)) != 0)
    return invalid("the row alignment of stored tables must be a power of two, not {}", options.row_alignment);
  for (int index = 0; index < layout.table_count(); ++index) {
    const Table& table = layout.table(index);
    const RowEncoding form{Span(formats)[index], table.dim, options.row_alignment, options.fp8};
    TBE_DETAIL_TRY(check_encoding(form));
    const IntegerSpan remapping = options.remappings.empty() ? IntegerSpan() : Span(options.remappings)[index];
    std::int64_t stored = table.rows;
    if (!remapping.empty()) TBE_DETAIL_TRY(count_stored_rows(index, table, remapping, stored));
    tables[index].set_shape(form, stored);
    tables[index].remapping = remapping;
  }
  return {};
}

/// Replaces the table's view of a remapping on the host with a copy of its own on the device.
template <class Device>
Status copy_remapping(StoredTable& table, Placement placement, const MemorySource& allocator, const Device& device) {
  IntegerSpan& remapping = table.remapping;
  if (remapping.empty()) return {};
  const std::size_t bytes = remapping.size() * (remapping.is_64_bit() ? 8 : 4);
  TBE_DETAIL_TRY(table.remapping_storage.reserve(bytes + Arena::alignment, allocator, "a remapping", placement));
  void* copy = Arena(table.remapping_storage.bytes()).take_bytes(bytes).data();
  TBE_DETAIL_TRY(device.copy(copy, remapping.data(), bytes));
  remapping = remapping.is_64_bit() ? IntegerSpan(static_cast<std::int64_t*>(copy), remapping.size())
                                    : IntegerSpan(static_cast<std::int32_t*>(copy), remapping.size());
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
