// How far a prepared delta has been committed, and which version it may follow.
#pragma once

#include <cstdint>
#include <string>

#include "../../buffers.hpp"
#include "../../core/arguments.hpp"
#include "../../core/config.hpp"
#include "versions.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

struct DeltaProgress {
  std::string path;
  bool prepared = false;
  std::uint64_t from_version = 0;
  History leads_to;
  RowList erased;  // These entries come first, and make room for the others.
  UpdateBuffer update;
  std::int64_t committed = -1;  // Entries; -1 before the first slice.

  std::int64_t size() const { return size_of(erased.rows) + update.size(); }
  bool done() const { return prepared && committed == size(); }

  template <class Bags>
  Status write(Bags& server, Range entries, OptionalDevice<typename Bags::device_type> on) const {
    const std::int64_t keys = size_of(erased.rows);
    if (const std::int64_t count = min(entries.end, keys) - entries.begin; count > 0) {
      const RowIds<std::int64_t> some{{&erased.ids.tables[entries.begin], count},
                                      {&erased.ids.rows[entries.begin], count}};
      TBE_DETAIL_TRY(server.try_erase(some, on));
    }
    const Range rows{max(entries.begin, keys) - keys, entries.end - keys};
    return rows.size() > 0 ? server.try_commit(update, {rows.begin, rows.size()}, on) : Status{};
  }

  /// Where the slices so far have taken the tables.
  History reached() const {
    return {done() ? leads_to.version : version_between(from_version, leads_to.version), leads_to.identity,
            leads_to.step};
  }

  /// Tables that have no identity adopt the delta's. A delta of format 1 has none, so only its version can vouch for
  /// it, and every history starts at version 0.
  bool is_foreign_to(const History& tables) const {
    if (tables.identity == History::unnamed) return false;
    return leads_to.identity == History::unnamed ? from_version == 0 : leads_to.identity != tables.identity;
  }

  TBE_DETAIL_COLD FileStatus check_follows(const History& tables) const {
    if (!prepared) return invalid("the delta was not filled by a successful prepare_delta");
    if (is_foreign_to(tables)) {
      return bad_file(path, "it is from another history: its trainer's is ", to_hex(leads_to.identity),
                      ", but the tables follow ", to_hex(tables.identity), "; load a checkpoint of that trainer first");
    }
    const std::uint64_t current = tables.version;
    const std::uint64_t version = leads_to.version;
    if (current == from_version || current == version_between(from_version, version)) return {};
    const char* cause = "it is from another history, as after a restart of the trainer from an older checkpoint";
    if (current == version) {
      cause = "it has been applied already";
    } else if (count_in(current) < count_in(from_version)) {
      cause = "a delta before it was missed";
    } else if (count_in(current) > count_in(version)) {
      cause = "it is an old one";
    }
    return {Status(Code::bad_file, "cannot load"),
            text(" ", path, ": ", cause, ": it leads from ", version_text(from_version), " to ", version_text(version),
                 ", but the tables are at ", version_text(current))};
  }
};

}  // namespace detail::io
TBE_NAMESPACE_END
