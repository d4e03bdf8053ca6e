// In-place updates by key. Preparing one reads no index: it only tells the keys apart. Committing it admits them.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../detail/rows/calls.hpp"
#include "operations.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The storage of an update. Its list of keys is empty unless the layout has any.
struct UpdateStorage {
  UpdateArrays arrays;
  KeyList list;

  UpdateStorage(Arena& arena, const Layout& layout, const UpdateHeader& header)
      : arrays(arena, header), list(header.keyed ? KeyList(arena, layout, header.entries) : KeyList()) {}
};

/// Keeps the update's keys, and gives `rows` a stand-in for the row of each.
template <class emb_t, class Device>
Status identify_keys(const TableSet<emb_t>& tables, const KeyList& list, NamedRows& rows, const Device& device) {
  const std::int64_t entries = size_of(rows.ids);
  rows.identities = list.rows;
  TBE_DETAIL_TRY(run_for_each(entries, CopyKeys{list, rows.table_numbers, rows.ids}, device));
  return run_keys(device, KeyJobCall<Identify>{list.call(tables, {0, entries}, KeyPurpose::compare), {}, {}});
}

struct PlaceEntries {
  KeyCall call;
  RowEntry* entries;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    const int table = call.source.table_at(entry);
    if (table >= 0 && call.indexes[table].has_index())
      entries[entry].row = static_cast<std::uint32_t>(call.row_at(entry));
  }
};

/// Admits the keys of some of an update's entries, and points those at their rows. A refused key's entry is dropped.
template <class emb_t, class Device>
Status admit_entries(const TableSet<emb_t>& tables, const UpdateStorage& update, Range entries,
                     const Admission<Device>& admission, const Device& device) {
  KeyCall call = update.list.call(tables, entries, KeyPurpose::write);
  call.prior_faults = update.arrays.own_faults;
  TBE_DETAIL_TRY(admit(tables, call, admission, device));
  return run_for_each(entries.size(), PlaceEntries{call, update.arrays.entries + entries.begin}, device);
}

}  // namespace detail
TBE_NAMESPACE_END
