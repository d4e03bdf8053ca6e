// What the operations and the owners share to find and admit keys: sizes, checks, and the calls in their order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../../detail/ops/arguments.hpp"
#include "../../detail/ops/row_ids.hpp"
#include "jobs.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Device, class Call, class = void>
inline constexpr bool takes_call = false;
template <class Device, class Call>
inline constexpr bool
    takes_call<Device, Call, std::void_t<decltype(std::declval<const Device&>().run(std::declval<const Call&>()))>> =
        true;

/// A device of one's own need not know of keys until it is given a keyed table.
template <class Device, class... Arguments>
Status run_keys([[maybe_unused]] const Device& device, [[maybe_unused]] const Arguments&... arguments) {
  if constexpr (takes_call<Device, FindKeysCall>) {
    return device.run(arguments...);
  } else {
    return invalid("this device has no operations on keys");
  }
}

template <class Device, class Body>
Status run_for_each(std::int64_t count, const Body& body, const Device& device) {
  return count == 0 ? Status{} : run_keys(device, ForEachCall<Body>{count, body});
}

template <class emb_t>
const KeyTable* indexes_of(const TableSet<emb_t>& tables) {
  return Access::contents(tables).indexes;
}

inline Status check_keyed_table(const Layout& layout, int table) {
  TBE_DETAIL_TRY(check_table_number(layout, table));
  return layout.table(table).keys ? Status{} : invalid("table {} has no keys", table);
}

inline std::size_t key_scratch_bytes(const Layout& layout, std::int64_t positions) {
  return bytes_for<KeyScratch>(layout.table_count(), min(max<std::int64_t>(positions, 0), limits::indices));
}

/// Checks a batch of keys.
template <class Pooling, class Device, class emb_t, class index_t>
Status source_of(const TableSet<emb_t>& tables, const Batch<index_t>& batch, KeySource& source) {
  Geometry geometry;
  TBE_DETAIL_TRY(check_batch<Pooling, Device>(tables, batch, geometry));
  source = KeySource::of(lookup_of<Pooling>(tables, batch, geometry));
  return {};
}

/// Checks a list of keys.
template <class Device, class emb_t, class index_t>
Status source_of(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, KeySource& source) {
  TBE_DETAIL_TRY(check_row_ids<Device>(tables, ids));
  source = KeySource::of(Access::contents(tables).list, ids.tables.data(), ids.rows);
  return {};
}

/// Checks that `rows` can take the rows of `source`, and makes the call that writes them.
template <class Device, class emb_t, class index_t>
Status find_call(const TableSet<emb_t>& tables, const KeySource& source, Span<index_t> rows, FindKeysCall& call) {
  if (!tables.layout().has_keys()) return invalid("no table of this layout has keys");
  if (size_of(rows) != source.size())
    return invalid("there are {} ids, but room for {} rows", source.size(), rows.size());
  if (missing<Device>(rows)) return invalid("the rows are a null pointer");
  if (Device::has_data && !rows.empty() && rows.data() == source.ids.data())
    return invalid("the rows cannot be written over the keys");
  if (sizeof(index_t) == 4) {
    TBE_DETAIL_TRY(
        check_count("rows of a keyed table with 32-bit ids", Access::contents(tables).most_keys, 0x7fffffff));
  }
  call = {indexes_of(tables), source, rows.empty() ? static_cast<void*>(nowhere()) : rows.data()};
  return {};
}

template <class Device>
Status key_call(const FindKeysCall& find, KeyPurpose purpose, Span<std::byte> scratch, KeyCall& call) {
  Arena arena = arena_on<Device>(scratch);
  call = {find, {arena, find.source.tables().table_count, find.source.size()}, purpose, true, nullptr};
  return arena.check("scratch");
}

/// How an admission chooses what to evict. The score's type is hidden, so that an owner can be given one at any time.
template <class Device>
class Admission {
 public:
  PinnedSources pinned;

  /// It refers to the score.
  template <class Score>
  void use(const Score& score) {
    static_assert(std::is_trivially_copyable_v<Score>, "tbe: an eviction score must be trivially copyable");
    score_ = &score;
    run_ = [](const KeyCall& call, const Admission& own, const Device& device) {
      return run_keys(device, AdmitKeysCall<Score>{call, {*static_cast<const Score*>(own.score_)}, own.pinned});
    };
  }

  Status run(const KeyCall& call, const Device& device) const {
    return run_ != nullptr ? run_(call, *this, device)
                           : run_keys(device, AdmitKeysCall<ScoreByEviction>{call, {}, pinned});
  }

 private:
  const void* score_ = nullptr;
  Status (*run_)(const KeyCall&, const Admission&, const Device&) = nullptr;
};

/// Admits the keys of a call. A training table's new rows get their first values.
template <class emb_t, class Device>
Status admit(const TableSet<emb_t>& tables, const KeyCall& call, const Admission<Device>& admission,
             const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(admission.run(call, device));
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    return {};
  } else {
    return run_keys(device, tables.layout(),
                    NewRowsCall<Stored<emb_t>>{call.source.tables(), call.scratch.admitted, call.scratch.totals,
                                               call.source.size()});
  }
}

/// Checks a batch, and admits its keys as one step. A batch with no bags is no step.
template <class Pooling, class emb_t, class index_t, class Device>
Status admit_batch(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Span<index_t> rows,
                   std::pair<KeyPurpose, Span<std::byte>> how, const Admission<Device>& admission,
                   const Device& device) {
  KeySource source;
  FindKeysCall find;
  KeyCall call;
  TBE_DETAIL_TRY(source_of<Pooling, Device>(tables, batch, source));
  TBE_DETAIL_TRY(find_call<Device>(tables, source, rows, find));
  TBE_DETAIL_TRY(key_call<Device>(find, how.first, how.second, call));
  return source.lookup.bags.count == 0 ? Status{} : admit(tables, call, admission, device);
}

/// A list of keys with room for their rows, and the scratch of a job on them.
struct KeyList {
  std::int32_t* tables = nullptr;
  std::int64_t* keys = nullptr;
  std::int64_t* rows = nullptr;
  Span<std::byte> scratch;

  KeyList() = default;
  KeyList(Arena& arena, const Layout& layout, std::int64_t entries)
      : tables(arena.take<std::int32_t>(entries)),
        keys(arena.take<std::int64_t>(entries)),
        rows(arena.take<std::int64_t>(entries)),
        scratch(arena.take_bytes(key_scratch_bytes(layout, entries))) {}

  /// A call on some of the entries. It reports no fault.
  template <class emb_t>
  KeyCall call(const TableSet<emb_t>& set, Range entries, KeyPurpose purpose) const {
    const TableList& list = Access::contents(set).list;
    const KeySource source = KeySource::of(list, tables + entries.begin, {keys + entries.begin, entries.size()});
    Arena arena(scratch);
    return {{indexes_of(set), source, rows + entries.begin},
            {arena, list.table_count, entries.size()},
            purpose,
            false,
            nullptr};
  }
};

struct ReadKeys {
  const KeyTable* table;
  std::int64_t* keys;

  TBE_HOST_DEVICE void operator()(std::int64_t row) const { keys[row] = table->index.key_of(row); }
};

/// Copies the caller's list, in either width.
struct CopyKeys {
  KeyList to;
  const std::int32_t* tables;
  IntegerSpan keys;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    to.tables[entry] = tables[entry];
    to.keys[entry] = keys[entry];
  }
};

}  // namespace detail
TBE_NAMESPACE_END
