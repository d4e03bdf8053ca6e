// What a model asks of tables that lie in a file, whose changes are kept beside it. Only io/open.hpp has such tables.
#pragma once

#include <functional>

#include "../stages/rows.hpp"
#include "memory.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

inline Status refused_when_opened(const char* call) {
  return invalid("{name} is not for a server that was opened in place; load the file instead").about(call);
}

/// Its calls take a `device` as `origin_of` gives it.
class Overlay {
 public:
  virtual ~Overlay() = default;

  /// Points a batch at its rows, unless its ids are those. `was_requested` says that `request` has had it.
  virtual Status resolve(ResolvedBatch& batch, bool was_requested, Buffer& memory, const void* device) const = 0;
  /// Starts to read from the disk what a lookup will need, or an update if `source` is a list. For that it reads
  /// nothing that a commit writes.
  virtual void request(const KeySource& source) const = 0;
  /// Gives numbers that are a key's row in the file for as long as it has not changed.
  virtual Status find(const KeySource& source, std::int64_t* rows, const void* device) const = 0;
  /// `memory` has room for a row and for EntryArrays for each entry.
  virtual Status gather(NamedRows rows, Span<std::byte> memory, const void* device) const = 0;
  virtual Status commit(const PreparedUpdate& update, Range entries) = 0;
  virtual Status erase(const AnyRowIds& ids) = 0;

  // These number the rows as a checkpoint would.
  virtual std::vector<KeyRecord> records(int table) const = 0;
  virtual void each_row(int table, Range rows,
                        const std::function<void(std::int64_t, const std::byte*)>& take) const = 0;
};

TBE_DETAIL_NAMESPACE_END
