// Copying rows from files into one table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/row_update.hpp"
#include "../../encoding.hpp"
#include "row_copies.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// An owner's `try_write_rows`.
using WriteRows = std::function<Status(TableRow first, Span<const float> values)>;

template <class Bags>
WriteRows row_writer(Bags& bags, const typename Bags::device_type& device) {
  return [&](TableRow first, Span<const float> values) {
    return bags.try_write_rows(first.table, first.row, values, device);
  };
}

/// Each `check_` call finds whatever but a failing disk or device could stop the `load_` call of the same name.
class TableLoader {
 public:
  TableLoader(const OwnerView& owner, int table) : owner_(owner), place_(table), table_(Span(owner.tables)[table]) {}

  FileStatus choose(std::vector<Shard> shards) {
    shards_ = std::move(shards);
    return CopyFinder(table_, copies_).find(owner_, shards_);
  }

  const std::vector<Shard>& shards() const { return shards_; }

  // The weights by value, from any format to the table's.

  FileStatus check_values() const {
    if (owner_.manifest.kind != FileKind::quantized) return {};
    const RowEncoding encoding = owner_.manifest.encoding(table_);
    return read_values([&](const RowCopy& part, Span<const float> values) -> FileStatus {
      for (std::int64_t row = 0; row < part.count; ++row) {
        if (encode_on_host(encoding, &values[row * table_.dim], nullptr)) continue;
        return bad_file(part.shard->file->path(), "row ", part.from + row, " of ", quote(weights_in(*part.shard)),
                        " has a value that is not finite, or that ", name_of(table_.format), " cannot hold");
      }
      return {};
    });
  }

  FileStatus load_values(const WriteRows& write_rows) const {
    return read_values([&](const RowCopy& part, Span<const float> values) -> FileStatus {
      return write_rows({place_, part.to}, values);
    });
  }

  // Everything, bit for bit.

  FileStatus check_bits() const {
    for (const Shard& shard : shards_) TBE_DETAIL_TRY(check_same_encoding(owner_, table_, shard));
    return {};
  }

  FileStatus load_bits() const {
    const std::vector<SavedSlot>& slots = table_.optimizer.slots;
    for (const RowCopy& copy : copies_) {
      TBE_DETAIL_TRY(load_array(copy, weights_in(*copy.shard), table_.weight_rows));
      for (std::size_t slot = 0; slot < slots.size(); ++slot)
        TBE_DETAIL_TRY(load_array(copy, copy.shard->table->state(slots[slot]).name, table_.state_rows[slot]));
    }
    return owner_.manifest.tracks_changes ? load_changed() : FileStatus();
  }

 private:
  static std::string weights_in(const Shard& shard) { return shard.table->weights().name; }

  static FileStatus read_rows(const RowCopy& part, const std::string& tensor, std::int64_t row_bytes, std::byte* to) {
    return part.shard->file->read(tensor, {part.from * row_bytes, (part.from + part.count) * row_bytes}, to);
  }

  template <class Body>
  static FileStatus in_parts_of(const RowCopy& copy, std::int64_t row_bytes, Body body) {
    return in_parts({0, copy.count}, row_bytes, [&](Range rows) {
      return body(RowCopy{copy.shard, copy.from + rows.begin, copy.to + rows.begin, rows.size()});
    });
  }

  FileStatus read_values(const std::function<FileStatus(const RowCopy&, Span<const float>)>& take) const {
    std::vector<std::byte> encoded;
    std::vector<float> values;
    for (const RowCopy& copy : copies_) {
      const RowEncoding saved = copy.shard->file->manifest.encoding(*copy.shard->table);
      const auto read_part = [&](const RowCopy& part) -> FileStatus {
        TBE_DETAIL_TRY(read_rows(part, weights_in(*copy.shard), saved.row_bytes(),
                                 resized(encoded, part.count * saved.row_bytes())));
        resized(values, part.count * table_.dim);
        TBE_DETAIL_TRY(decode_rows(saved, encoded, values));
        return take(part, values);
      };
      TBE_DETAIL_TRY(in_parts_of(copy, 4 * table_.dim, read_part));
    }
    return {};
  }

  FileStatus load_array(const RowCopy& copy, const std::string& tensor, ByteRows rows) const {
    std::vector<std::byte> staging;
    return in_parts_of(copy, rows.stride, [&](const RowCopy& part) -> FileStatus {
      std::byte* host = resized(staging, part.count * rows.stride);
      TBE_DETAIL_TRY(read_rows(part, tensor, rows.cols, host));
      // Padded from the last row back, so that none is overwritten before it has moved.
      for (std::int64_t row = part.count - 1; rows.stride != rows.cols && row >= 0; --row) {
        std::memmove(host + row * rows.stride, host + row * rows.cols, static_cast<std::size_t>(rows.cols));
        std::fill_n(host + row * rows.stride + rows.cols, rows.stride - rows.cols, std::byte{0});
      }
      return owner_.copy(rows.row(part.to), host, size_of(staging));
    });
  }

  /// Any row of a file that kept no changes may be unpublished.
  FileStatus load_changed() const {
    std::vector<std::uint8_t> ours(static_cast<std::size_t>(table_.changed_bytes.rows));
    std::vector<std::uint8_t> saved;
    for (const RowCopy& copy : copies_) {
      const Range bytes{copy.from / 8, divide_up<std::int64_t>(copy.from + copy.count, 8)};
      saved.assign(static_cast<std::size_t>(bytes.size()), 0xff);
      if (copy.shard->file->manifest.tracks_changes)
        TBE_DETAIL_TRY(copy.shard->file->read(copy.shard->table->changed().name, bytes, saved.data()));
      for (std::int64_t row = 0; row < copy.count; ++row) {
        const auto from = static_cast<std::size_t>(copy.from % 8 + row);
        const auto to = static_cast<std::size_t>(copy.to + row);
        ours[to / 8] |= static_cast<std::uint8_t>((saved[from / 8] >> from % 8 & 1) << to % 8);
      }
    }
    return owner_.copy(table_.changed_bytes.data, ours.data(), size_of(ours));
  }

  const OwnerView& owner_;
  int place_;
  const LiveTable& table_;
  std::vector<Shard> shards_;
  std::vector<RowCopy> copies_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
