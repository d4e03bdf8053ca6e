// Sparse gradients of keyed tables. Their entries hold keys, which become rows or numbers before they are summed.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../detail/pooling/calls.hpp"
#include "../../detail/sparse_calls.hpp"
#include "operations.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Adds one gradient to a list. A fault, or the mark of a gradient that is not finite, becomes a table that does not
/// exist, and so stops the job on the list.
struct ListEntries {
  TableList tables;
  SparseGradient gradient;
  std::int32_t* table_numbers;
  std::int64_t* keys;

  TBE_HOST_DEVICE void operator()(std::int64_t index) const {
    const auto entry = static_cast<std::int32_t>(index);
    const bool used = has_good_count(gradient) && entry < *gradient.count;
    const bool fine = used ? entry_fault(tables, gradient, 0, entry).code == Code::ok : has_good_count(gradient);
    table_numbers[entry] = !fine ? -1 : (used ? gradient.tables[entry] : 0);
    keys[entry] = used ? gradient.rows[entry] : no_row;
  }
};

/// Lists the entries of gradients that have been checked, end to end.
template <class Device>
Status list_entries(const TableList& tables, Span<const SparseGradient> gradients, const KeyList& list,
                    const Device& device) {
  std::int64_t first = 0;
  for (const SparseGradient& gradient : gradients) {
    const ListEntries copy{tables, gradient, list.tables + first, list.keys + first};
    TBE_DETAIL_TRY(run_for_each(size_of(gradient.tables), copy, device));
    first += size_of(gradient.tables);
  }
  return {};
}

/// Replaces the numbers that the Number job gave out by their keys, and counts the keys that got none.
struct NameEntries {
  TableList tables;
  SparseGradient gradient;
  const KeyTally* tallies;
  const Admitted* names;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    if (entry >= *gradient.count) return;
    const std::int32_t table = gradient.tables[entry];
    const KeyTable* keys = tables.tables[table].keys;
    if (keys == nullptr) return;
    gradient.rows[entry] = names[tallies[table].first_admitted + gradient.rows[entry]].key;
    // The entries are sorted by table, so one alone does this for each.
    if (tallies[table].unnumbered == 0 || (entry != 0 && gradient.tables[entry - 1] == table)) return;
    keys->state->counts.refused += tallies[table].unnumbered;
    if (keys->report != nullptr) publish(keys->report->refused, keys->state->counts.refused);
  }
};

template <class Device>
Status name_entries(const TableList& tables, const KeyScratch& scratch, const SparseGradient& gradient,
                    const Device& device) {
  return run_for_each(size_of(gradient.tables), NameEntries{tables, gradient, scratch.tallies, scratch.admitted},
                      device);
}

/// Gives a plan of numbers the stored rows among which Max finds its maxima. It takes a bag at a time.
template <class index_t, class Pooling>
struct LocateKeys {
  Lookup<index_t> keys;
  KeptBatch kept;

  TBE_HOST_DEVICE void operator()(std::int64_t bag) const {
    const int feature = keys.bags.feature_of(bag);
    if (!FeaturePolicy<Pooling>(keys.tables, feature).is_max()) return;
    const KeyTable* table = keys.tables.table_of(feature).keys;
    // Bad offsets are the plan's to report.
    const Range positions = keys.positions_of({bag, bag + 1});
    for (auto at = max<std::int64_t>(positions.begin, 0); at < min<std::int64_t>(positions.end, keys.id_count); ++at) {
      kept.numbers[at] = static_cast<std::uint32_t>(kept.ids[at]);
      if (table == nullptr || kept.ids[at] == no_row) continue;
      const std::uint32_t row = table->index.find(keys.ids[at]);
      kept.ids[at] = row == KeyIndex::none ? std::int64_t{no_row} : std::int64_t{row};
    }
  }
};

// What a call on gradients does with their keys. Each takes the list, and its number of entries.

template <class emb_t, class Device>
struct AdmitEntries {
  const TableSet<emb_t>& tables;
  const Admission<Device>& admission;

  Status operator()(const KeyList& list, std::int64_t entries, const Device& device) const {
    return admit(tables, list.call(tables, {0, entries}, KeyPurpose::update), admission, device);
  }
};

template <class emb_t>
struct NumberEntries {
  const TableSet<emb_t>& tables;
  KeyScratch& scratch;

  template <class Device>
  Status operator()(const KeyList& list, std::int64_t entries, const Device& device) const {
    const KeyCall call = list.call(tables, {0, entries}, KeyPurpose::survey);
    scratch = call.scratch;
    return run_keys(device, KeyJobCall<Number>{call, {}, {}});
  }
};

template <class emb_t>
struct FindEntries {
  const TableSet<emb_t>& tables;

  template <class Device>
  Status operator()(const KeyList& list, std::int64_t entries, const Device& device) const {
    return run_keys(device, FindKeysCall(list.call(tables, {0, entries}, KeyPurpose::survey)));
  }
};

}  // namespace detail
TBE_NAMESPACE_END
