// The stages on sparse gradients: writing one, merging several, and taking the norm. A keyed table's entries hold keys,
// which become rows or numbers before they are summed.
#pragma once

#include <functional>

#include "../kernels/sparse_calls.hpp"
#include "resolve.hpp"
#include "update.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

inline Status check_padded(const Layout& layout, const SparseGradient& gradient) {
  const MatrixView<float>& values = gradient.values;
  if (gradient.rows.size() != gradient.tables.size() || values.rows != size_of(gradient.tables))
    return invalid("a sparse gradient has room for {} tables, {} rows and {} rows of values", gradient.tables.size(),
                   gradient.rows.size(), values.rows);
  if (values.cols == layout.max_dim() && values.stride >= values.cols) return {};
  return invalid("a sparse gradient's values have {} columns and stride {}, but the widest table has {}", values.cols,
                 values.stride, layout.max_dim());
}

inline Status check_compact(const SparseGradient& gradient) {
  if (gradient.rows.size() != gradient.tables.size() || gradient.starts.size() != gradient.tables.size())
    return invalid("a sparse gradient has room for {} tables, {} rows and {} starts", gradient.tables.size(),
                   gradient.rows.size(), gradient.starts.size());
  if (gradient.values.rows != 1)
    return invalid("a compact gradient's values must be one row, but they have {}", gradient.values.rows);
  return check_count("values of a sparse gradient", gradient.values.cols, limits::weights);
}

template <class Device>
Status check_sparse(const Layout& layout, const SparseGradient& gradient) {
  const std::int64_t capacity = size_of(gradient.tables);
  if (Device::has_data && gradient.count == nullptr)
    return invalid("a sparse gradient has no count: it was never written, or that failed");
  TBE_DETAIL_TRY(check_count("entries of a sparse gradient", capacity, limits::indices));
  // With no room for an entry, the two forms cannot be told apart.
  if (capacity == 0 && gradient.rows.empty() && gradient.starts.empty()) return {};
  TBE_DETAIL_TRY(is_compact(gradient) ? check_compact(gradient) : check_padded(layout, gradient));
  const bool no_arrays = lacks_memory(gradient.tables) || lacks_memory(gradient.rows) ||
                         lacks_memory(gradient.starts) || (gradient.values.data == nullptr && floats_in(gradient) != 0);
  return Device::has_data && no_arrays ? invalid("a sparse gradient has a null pointer") : Status{};
}

inline std::int64_t entries_in(Span<const SparseGradient> gradients) {
  std::int64_t entries = 0;
  for (const SparseGradient& gradient : gradients) entries += min(size_of(gradient.tables), limits::indices + 1);
  return entries;
}

/// The most floats that the entries of these gradients can have. It takes gradients that have not been checked.
inline std::int64_t floats_in(const Layout& layout, Span<const SparseGradient> gradients) {
  std::int64_t floats = 0;
  for (const SparseGradient& gradient : gradients) {
    const std::int64_t padded = min(size_of(gradient.tables), limits::indices) * layout.max_dim();
    floats += is_compact(gradient) ? min(max<std::int64_t>(gradient.values.cols, 0), padded) : padded;
  }
  return floats;
}

/// The most distinct rows among this many ids.
inline std::int64_t most_entries(const Layout& layout, std::int64_t ids) {
  return min(ids, layout.rows_before(layout.table_count()));
}

/// The most entries of the gradient of this many ids. A keyed table has one for each key, held or not.
inline std::int64_t most_entries_given(const Layout& layout, std::int64_t ids) {
  return layout.has_keys() ? ids : most_entries(layout, ids);
}

template <class Device>
Status check_room(const Layout& layout, const SparseGradient& result, std::int64_t entries) {
  TBE_DETAIL_TRY(check_sparse<Device>(layout, result));
  const std::int64_t needed = most_entries(layout, entries);
  if (size_of(result.tables) >= needed) return {};
  return invalid("the sparse gradient has room for {} entries, but may need {}", result.tables.size(), needed);
}

inline Status check_apart(Span<const SparseGradient> gradients, const SparseGradient& result) {
  for (const SparseGradient& gradient : gradients)
    if (result.count != nullptr && gradient.count == result.count)
      return invalid("a merge cannot write to one of its own gradients");
  return {};
}

inline bool are_prefetched(Span<const SparseGradient> gradients) {
  const auto is_prefetched = [](const SparseGradient& gradient) { return gradient.prefetched; };
  return !gradients.empty() && std::all_of(gradients.begin(), gradients.end(), is_prefetched);
}

/// Sparse gradients are summed like a batch in which every entry is a bag, so they too have a plan.
struct MergeScratch {
  Capacity capacity;
  std::int32_t* not_finite;
  Span<std::byte> storage;
  Span<std::byte> scratch;
  KeyList keys;
  std::uint8_t* marks = nullptr;

  template <class Device>
  MergeScratch(Arena& arena, const Layout& layout, const Capacity& sizes, Span<std::byte> plan, const Device& device)
      : capacity(sizes),
        not_finite(arena.take<std::int32_t>(1)),
        storage(plan.empty() ? arena.take_bytes(device.plan_bytes(layout, capacity)) : plan),
        scratch(arena.take_bytes(device.scratch_bytes(layout, capacity))) {
    if (!layout.has_keys()) return;
    keys = KeyList(arena, layout, capacity.indices + 1);
    marks = arena.take<std::uint8_t>(capacity.indices + 1);
  }
};

/// The CPU copies the rows of arrays to its scratch, and sums those that are kept a tile at a time.
template <class Device>
PlanHeader merge_header(const Layout& layout, const Summands& gradients) {
  const std::int64_t entries = entries_in(gradients);
  const bool is_kept = gradients.kept != nullptr;
  const int tile_dim = is_kept && Device::on_host ? max(layout.max_dim(), 1) : 0;
  PlanHeader header{{}, {entries, entries, is_kept ? 0 : floats_in(layout, gradients), tile_dim}};
  header.geometry.variable = header.merges = true;
  return header;
}

template <class Device>
std::size_t merge_bytes(const Layout& layout, std::int64_t entries, std::int64_t floats, const Device& device) {
  return bytes_for<MergeScratch>(layout, Capacity{entries, entries, floats}, Span<std::byte>(), device) +
         NormCall::scratch_bytes;
}

/// One gradient's part of a list of keys.
struct ListedEntries {
  KeyCall call;  // On the whole list.
  KeyList list;
  std::uint8_t* marks;
  SparseGradient gradient;
  std::int64_t first;
};

/// Writes that part. A fault, or the mark of a gradient that is not finite, becomes a table that does not exist, and so
/// stops the job on the list. For a step it leaves out what a prefetch has counted, and looks ahead for the guard.
struct ListEntries : ListedEntries {
  bool only_stops = false;  // Another gradient has written this entry.

  TBE_HOST_DEVICE void operator()(std::int64_t index) const {
    const TableList& tables = call.source.tables();
    const auto entry = static_cast<std::int32_t>(index);
    const bool used = has_good_count(gradient) && entry < *gradient.count;
    const bool fine = used ? entry_fault(tables, gradient, 0, entry).code == Code::ok : has_good_count(gradient);
    if (fine && only_stops) return;
    const int mark = (used && gradient.marks != nullptr ? gradient.marks[entry] : int{all_marks}) &
                     ~(gradient.prefetched ? int{mark_counts} : 0);
    list.tables[first + entry] = !fine ? -1 : (used ? gradient.tables[entry] : 0);
    list.keys[first + entry] = used && (!call.is_step() || (mark & mark_counts) != 0) ? gradient.rows[entry] : no_row;
    marks[first + entry] = static_cast<std::uint8_t>(mark);
    if (used && fine && call.is_step() && mark == mark_read) {
      // The key of a prefetch may have been erased. It then counts as not read, lest it train a row that is new.
      const KeyTable& keys = call.indexes[gradient.tables[entry]];
      if (keys.has_index() && keys.index.find(gradient.rows[entry]) == KeyIndex::none)
        marks[first + entry] = mark_counts;
    }
    if (!used || !fine || !call.is_step() || !guard_is_on(tables.step) || is_unwritten(gradient)) return;
    for (const float value : Span(values_of_entry(gradient, entry), tables.tables[gradient.tables[entry]].dim))
      if (!is_finite(value)) raise_to(tables.step->skip, 1);
  }
};

/// After the admission, gives a row to just those entries that are trained.
struct SettleEntries : ListedEntries {
  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    if (call.scratch.totals->stopped != 0 || entry >= *gradient.count) return;
    const KeyTable& keys = call.indexes[gradient.tables[entry]];
    const int mark = marks[first + entry];
    if ((mark & mark_counts) == 0) {
      list.rows[first + entry] =
          keys.has_index() ? row_or_none(keys.index.find(gradient.rows[entry])) : gradient.rows[entry];
    } else if (keys.has_index() && (mark & mark_named) == 0 &&
               ((mark & mark_read) == 0 || call.scratch.is_listed(first + entry))) {
      list.rows[first + entry] = no_row;
    }
  }
};

/// Replaces the rows of keyed tables in a gradient, or the numbers that the Number job gave out, by their keys. A key
/// that is not trained is left with zeros.
struct NameEntries {
  TableList tables;
  SparseGradient gradient;
  KeyScratch numbers;  // Empty if they are rows.

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    if (entry >= *gradient.count) return;
    const std::int32_t table = gradient.tables[entry];
    const KeyTable* keys = tables.tables[table].keys;
    std::uint32_t mark = all_marks;
    if (keys != nullptr && numbers.totals == nullptr) {
      gradient.rows[entry] = keys->index.key_of(gradient.rows[entry]);
      mark = mark_read;
    } else if (keys != nullptr) {
      const KeyTally& tally = numbers.tallies[table];
      mark = numbers.steps[tally.first_admitted + gradient.rows[entry]];
      gradient.rows[entry] = numbers.admitted[tally.first_admitted + gradient.rows[entry]].key;
      if (mark == mark_counts && is_unwritten(gradient)) {
        gradient.starts[entry] = zero_run;
      } else if (mark == mark_counts) {
        for (float& value : Span(values_of_entry(gradient, entry), tables.tables[table].dim)) value = 0;
      }
      // The entries are sorted by table, so one alone does this for each.
      if (tally.unnumbered != 0 && (entry == 0 || gradient.tables[entry - 1] != table)) {
        keys->state->counts.refused += tally.unnumbered;
        if (keys->report != nullptr) publish(keys->report->refused, keys->state->counts.refused);
      }
    }
    if (gradient.marks != nullptr) gradient.marks[entry] = static_cast<std::uint8_t>(mark);
  }
};

struct MergeRoom {
  Span<std::byte> scratch;
  Span<std::byte> plan{};            // Optional: where the plan goes, and then the scratch has no room for it.
  const WideTables* wide = nullptr;  // Optional: tables in which every key can have a number.
};

/// The sum of some gradients, from its checks to its plan.
template <class Device>
class Merge {
 public:
  Merge(const BoundTables& tables, const Summands& gradients, const Device& device)
      : tables_(tables), gradients_(gradients), device_(device) {}

  /// `purpose` is what the call does with the keys.
  Status open(const MergeRoom& room, KeyPurpose purpose) {
    const Layout& layout = tables_.layout;
    const float* lowest = nullptr;
    for (const SparseGradient& gradient : gradients_) {
      TBE_DETAIL_TRY(check_sparse<Device>(layout, gradient));
      if (!gradient.tables.empty() && (lowest == nullptr || std::less<>()(gradient.values.data, lowest)))
        lowest = gradient.values.data;
    }
    const std::int64_t entries = entries_in(gradients_);
    TBE_DETAIL_TRY(check_count("entries of sparse gradients", entries, limits::indices));
    Arena arena = arena_on<Device>(room.scratch);
    const PlanHeader header = merge_header<Device>(layout, gradients_);
    const MergeScratch parts(arena, layout, header.capacity, room.plan, device_);
    TBE_DETAIL_TRY(arena.check("scratch"));

    sum = {tables_.list, header, parts.storage, lowest, parts.scratch, gradients_.kept};
    not_finite = parts.not_finite;
    if (!layout.has_keys()) return {};
    keys = {parts.keys.call(tables_, {0, entries}, purpose), parts.keys, parts.marks, {}, 0};
    // A gradient with no room can still be marked or faulty. Such ones share an entry at the end, which stops a step.
    ListEntries last{keys};
    last.first = entries;
    for (const SparseGradient& gradient : gradients_) {
      if (!gradient.tables.empty() || purpose != KeyPurpose::update) continue;
      last.gradient = gradient;
      last.call = keys.call = parts.keys.call(tables_, {0, entries + 1}, purpose);
      TBE_DETAIL_TRY(for_each_key(1, last, device_));
      last.only_stops = true;
    }
    return for_each_entry<ListEntries>();
  }

  template <class Body>
  Status for_each_entry() const {
    Body body{keys};
    for (const SparseGradient& gradient : gradients_) {
      body.gradient = gradient;
      TBE_DETAIL_TRY(for_each_key(size_of(gradient.tables), body, device_));
      body.first += size_of(gradient.tables);
    }
    return {};
  }

  Status find_keys() const { return tables_.layout.has_keys() ? run_keys(device_, FindKeysCall(keys.call)) : Status{}; }

  /// `flag` is set if a gradient is marked as not finite. If it is null, that is a fault.
  Status plan(std::int32_t* flag) const {
    return device_.run(tables_.layout, MergePlanCall{sum, gradients_, flag, keys.list.rows});
  }

  Reduction<float> sum{};
  ListedEntries keys{};
  std::int32_t* not_finite = nullptr;

 private:
  const BoundTables& tables_;
  Summands gradients_;
  const Device& device_;
};

namespace stages {

/// Sums a gradient along its plan into `result`.
template <class grad_t, class Device>
Status store(const BoundTables& tables, const Reduction<grad_t>& sum, const SparseGradient& result,
             const Device& device) {
  TBE_DETAIL_TRY(check_room<Device>(tables.layout, result, sum.plan.capacity.indices));
  return sum.plan.capacity.bags == 0 ? upload(result.count, 0, device)
                                     : device.run(tables.layout, StoreCall<grad_t>{sum, {result, nullptr}});
}

template <class Device>
Status name(const BoundTables& tables, const SparseGradient& gradient, const KeyScratch& numbers,
            const Device& device) {
  return for_each_key(tables.layout.has_keys() ? size_of(gradient.tables) : 0,
                      NameEntries{tables.list, gradient, numbers}, device);
}

template <class Device>
Status count_floats(const BoundTables& tables, const Plan& plan, std::int64_t* floats, const Device& device) {
  TBE_DETAIL_TRY(upload(floats, std::int64_t{0}, device));
  if (plan.capacity().bags == 0) return {};
  return device.run(tables.layout, CountFloatsCall{tables.list, plan.capacity(), Access::storage(plan), floats});
}

/// Plans the update of some gradients, and counts their keys as a step unless a prefetch has.
template <class Device>
Status plan_apply(const BoundTables& tables, const Summands& gradients, const Admission& how, Reduction<float>& sum,
                  const Device& device) {
  const bool admits = tables.layout.has_keys() && !are_prefetched(gradients);
  Merge<Device> merge(tables, gradients, device);
  TBE_DETAIL_TRY(merge.open({sum.scratch, sum.plan_storage}, admits ? KeyPurpose::update : KeyPurpose::survey));
  sum = merge.sum;
  if (admits && Device::on_host && Device::has_data && gradients.kept == nullptr) {
    // The host's plan refuses compact entries that overlap, which must not come after the admission.
    std::int64_t floats = 0;
    for (std::int64_t entry = 0; entry < sum.plan.capacity.indices; ++entry) {
      const int table = merge.keys.list.tables[entry];
      floats += table >= 0 && merge.keys.list.keys[entry] != no_row ? tables.layout.table(table).dim : 0;
    }
    if (floats > sum.plan.capacity.output_elements)
      return Status(size_fault(sum.plan.capacity.output_elements, floats));
  }
  TBE_DETAIL_TRY(admits ? admit(tables, merge.keys.call, how, device) : merge.find_keys());
  if (admits) TBE_DETAIL_TRY(merge.template for_each_entry<SettleEntries>());
  return merge.plan(Device::has_data ? &tables.list.step->skip : merge.not_finite);
}

template <class Device>
Status merge(const BoundTables& tables, const Summands& gradients, const SparseGradient& result, const MergeRoom& room,
             const Device& device) {
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_room<Device>(tables.layout, result, entries_in(gradients)));
  TBE_DETAIL_TRY(check_apart(gradients, result));
  Merge<Device> merge(tables, gradients, device);
  TBE_DETAIL_TRY(merge.open(room, KeyPurpose::survey));
  if (const WideTables* wide = room.wide; wide != nullptr) {
    merge.keys.call.source.lookup.tables = merge.sum.tables = wide->list;
    merge.sum.plan.most_rows = wide->ids;
  }
  if (tables.layout.has_keys()) TBE_DETAIL_TRY(number({merge.keys.call, merge.keys.marks, {}}, device));
  TBE_DETAIL_TRY(upload(merge.not_finite, 0, device));
  TBE_DETAIL_TRY(merge.plan(merge.not_finite));
  TBE_DETAIL_TRY(device.run(tables.layout, StoreCall<float>{merge.sum, {result, nullptr, merge.not_finite}}));
  return name(tables, result, merge.keys.call.scratch, device);
}

template <class Device>
Status to_dense(const BoundTables& tables, const Summands& gradients, Span<float> dense, const MergeRoom& room,
                const Device& device) {
  TBE_DETAIL_TRY(tables.check());
  const std::int64_t weights = tables.layout.weights_before(tables.layout.table_count());
  if (size_of(dense) != weights || missing<Device>(dense))
    return invalid("the dense gradient has {} elements, but the tables have {}",
                   missing<Device>(dense) ? 0 : dense.size(), weights);
  Merge<Device> merge(tables, gradients, device);
  TBE_DETAIL_TRY(merge.open(room, KeyPurpose::survey));
  TBE_DETAIL_TRY(merge.find_keys());
  TBE_DETAIL_TRY(merge.plan(nullptr));
  TBE_DETAIL_TRY(device.fill(dense, 0));
  return dense.empty() ? Status{} : device.run(tables.layout, StoreCall<float>{merge.sum, {{}, dense.data()}});
}

/// Takes a call that lacks its tables and its scratch.
template <class Device>
Status norm(const BoundTables& tables, NormCall call, Span<std::byte> scratch, const Device& device) {
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_sparse<Device>(tables.layout, call.gradient));
  TBE_DETAIL_TRY(check_settings({{"max_norm", call.clip.max_norm}}));
  if (missing<Device>(call.clip.norms)) return invalid("the norms are a null pointer");
  Arena arena = arena_on<Device>(scratch);
  call.tables = tables.list;
  call.sums = arena.take<double>(NormCall::most_slices);
  TBE_DETAIL_TRY(arena.check("scratch"));
  return device.run(tables.layout, call);
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
