// How far a prepared delta has been committed, and which version it may follow.
#pragma once

#include <cstdint>
#include <string>

#include "../../buffers.hpp"
#include "../../core/config.hpp"
#include "versions.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

struct DeltaProgress {
  std::string path;
  bool prepared = false;
  std::uint64_t from_version = 0;
  std::uint64_t version = 0;
  UpdateBuffer update;
  std::int64_t committed = -1;  // Entries; -1 before the first slice.

  bool done() const { return prepared && committed == update.size(); }

  TBE_DETAIL_COLD FileStatus check_follows(std::uint64_t current) const {
    if (!prepared) return invalid("the delta was not filled by a successful prepare_delta");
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
