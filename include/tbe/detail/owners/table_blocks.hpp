// What the stores of training and quantized tables share: the memory of the tables, and ranges of their rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../core/row_update.hpp"
#include "../arena.hpp"
#include "buffer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// One block for all tables of a placement: small tables share huge pages, and a model that cannot fit fails at once.
class TableBlocks {
 public:
  /// `take_arrays(arena, table)` takes a table's arrays.
  template <class TakeArrays>
  Status allocate(const Layout& layout, const Allocator& allocator, const char* purpose, TakeArrays take_arrays) {
    for (const Placement placement : {Placement::device, Placement::managed}) {
      const auto take_all = [&](Arena arena) {
        std::size_t bytes = 0;
        for (std::size_t table = 0; table < layout.tables().size(); ++table) {
          if (layout.tables()[table].placement != placement) continue;
          take_arrays(arena, table);
          bytes = arena.bytes();
        }
        return bytes;
      };
      Buffer& block = placement == Placement::device ? device_ : managed_;
      TBE_DETAIL_TRY(block.reserve(take_all(Arena()), allocator, purpose, placement));
      take_all(Arena(block.bytes()));
    }
    return {};
  }

  std::size_t bytes() const { return device_.bytes().size() + managed_.bytes().size(); }

 private:
  Buffer device_;
  Buffer managed_;
};

/// Checks that `values` are whole rows from `first` on, of a table of this shape.
template <class T>
Status check_whole_rows(TableRow first, Span<T> values, Shape table, Range& rows) {
  const std::int64_t count = size_of(values) / table.cols;
  if (count * table.cols != size_of(values)) {
    return invalid(sizeof(T) == 1 ? "{} bytes are not whole rows of table {}, whose rows take {}"
                                  : "{} values are not whole rows of table {}, whose dim is {}",
                   values.size(), first.table, table.cols);
  }
  if (first.row < 0 || first.row > table.rows - count)
    return invalid("{} rows from row {} are outside the {} rows of table {}", count, first.row, table.rows,
                   first.table);
  rows = {first.row, first.row + count};
  return lacks_memory(values) ? invalid("the values are a null pointer") : Status{};
}

}  // namespace detail
TBE_NAMESPACE_END
