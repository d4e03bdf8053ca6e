// The one step from an id to a stored row, for every kind of table and every device. Bounds, padding and pruning are
// decided here and nowhere else.
#pragma once

#include "../../core/integer_span.hpp"
#include "../../core/layout.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// What an id stands for. One that is neither `present` nor `bad` is `no_row`, the padding row or a pruned row.
///
/// In a hot loop do not declare it const: GCC 12 then packs the flags into a register instead of branching on them.
struct Resolved {
  std::int64_t row;  // It means nothing unless `present`.
  bool present;
  bool bad;
};

/// For a table whose ids are its rows. Its kernels take this one, and so carry nothing for the other kinds of table.
struct PlainResolver {
  /// No row has this number, since a table has fewer than 2^32.
  static constexpr std::uint32_t no_padding = 0xffffffff;

  std::uint32_t rows;
  std::uint32_t padding_row = no_padding;

  /// Read as unsigned numbers, the ids within the table are those below this.
  template <class Id>
  TBE_HOST_DEVICE std::make_unsigned_t<Id> bound() const {
    using Unsigned = std::make_unsigned_t<Id>;
    return min<Unsigned>(rows, ~(~Unsigned{0} >> 1));
  }

  template <class Id>
  TBE_HOST_DEVICE Resolved resolve(Id id) const {
    const bool within = static_cast<std::make_unsigned_t<Id>>(id) < bound<Id>();
    return {id, TBE_DETAIL_LIKELY(within) && TBE_DETAIL_LIKELY(static_cast<std::uint32_t>(id) != padding_row),
            !within && id != no_row};
  }

  TBE_HOST_DEVICE bool has_padding() const { return padding_row != no_padding; }
  /// A padding id does not count in its bag's length.
  TBE_HOST_DEVICE bool is_padding(std::int64_t id) const { return has_padding() && id == std::int64_t{padding_row}; }
};

/// For a table of any kind.
struct Resolver {
  PlainResolver ids;
  IntegerSpan remapping;  // Empty for a table that is not pruned.
  std::uint32_t stored_rows;

  template <class Id>
  TBE_HOST_DEVICE Resolved resolve(Id id) const {
    return remap(ids.resolve(id));
  }

  /// Calls that write or read whole rows reach the padding row too.
  TBE_HOST_DEVICE Resolved resolve_any_row(std::int64_t id) const { return remap(PlainResolver{ids.rows}.resolve(id)); }

  /// The second half of `resolve`, for a kernel that has the first half at hand.
  TBE_HOST_DEVICE Resolved remap(const Resolved& id) const {
    return id.present && !remapping.empty() ? PlainResolver{stored_rows}.resolve(remapping[id.row]) : id;
  }
};

TBE_DETAIL_NAMESPACE_END
