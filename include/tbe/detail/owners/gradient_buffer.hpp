// A SparseGradient together with its memory.
#pragma once

#include <cstdint>

#include "../../core/bag_map.hpp"
#include "../../core/config.hpp"
#include "../../core/sparse_gradient.hpp"
#include "../arena.hpp"
#include "buffer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct GradientArrays : SparseGradient {
  GradientArrays(Arena& arena, std::int64_t entries, int dim)
      : SparseGradient{{arena.take<std::int32_t>(entries), entries},
                       {arena.take<std::int64_t>(entries), entries},
                       {arena.take<float>(entries * dim), entries, dim},
                       arena.take<std::int32_t>(1)} {}
};

struct GradientMemory {
  Buffer storage;
  SparseGradient view;

  /// Room for the distinct rows among this many.
  Status resize(const Layout& layout, std::int64_t entries, const Allocator& allocator) {
    TBE_DETAIL_TRY(check_count("entries of a sparse gradient", entries, limits::indices));
    entries = min(entries, layout.rows_before(layout.table_count()));
    TBE_DETAIL_TRY(
        storage.reserve(bytes_for<GradientArrays>(entries, layout.max_dim()), allocator, "a sparse gradient"));
    Arena arena(storage.bytes());
    view = GradientArrays(arena, entries, layout.max_dim());
    return {};
  }
};

}  // namespace detail

/// What an owner's `sparse_backward` and `merge` write to. Reusing one allocates nothing once it has seen the largest
/// batch.
class GradientBuffer {
 public:
  /// Valid until the buffer is next written. After a call that failed it is empty, and no operation takes it.
  const SparseGradient& view() const { return contents_.view; }
  operator const SparseGradient&() const { return view(); }

 private:
  friend detail::Access;
  detail::GradientMemory contents_;
};

TBE_NAMESPACE_END
