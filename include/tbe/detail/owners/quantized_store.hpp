// The memory of a quantized model: its encoded tables, their remappings and its metadata.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/batch.hpp"
#include "../../core/config.hpp"
#include "../../core/options.hpp"
#include "../../core/table_set.hpp"
#include "../../encoding.hpp"
#include "../../ops/bind.hpp"
#include "../arena.hpp"
#include "table_blocks.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class QuantizedStore {
 public:
  /// Every value starts at zero.
  template <class Device>
  TBE_DETAIL_COLD Status create(const Layout& layout, const std::vector<RowFormat>& formats,
                                const QuantizedOptions& options, const Allocator& allocator, const Device& device) {
    TBE_DETAIL_TRY(measure(layout, formats, options));
    const auto take_arrays = [&](Arena& arena, std::size_t table) {
      MatrixView<std::byte>& rows = memory_[table].rows;
      // In whole floats, which is what a device can clear.
      rows.data = reinterpret_cast<std::byte*>(arena.take<float>(divide_up<std::int64_t>(rows.rows * rows.stride, 4)));
    };
    TBE_DETAIL_TRY(blocks_.allocate(layout, allocator, "the tables", take_arrays));
    for (std::size_t table = 0; table < memory_.size(); ++table) {
      const MatrixView<std::byte>& rows = memory_[table].rows;
      if (!allocator.zeroes)
        TBE_DETAIL_TRY(
            device.fill({reinterpret_cast<float*>(rows.data), divide_up<std::int64_t>(rows.rows * rows.stride, 4)}, 0));
      if (!memory_[table].remapping.empty()) TBE_DETAIL_TRY(copy_remapping(layout, table, allocator, device));
    }
    TBE_DETAIL_TRY(metadata_.reserve(ops::metadata_bytes(layout), allocator, "the tables' metadata"));
    tables_ = TableSet<Quantized>(layout, metadata_.bytes());
    TBE_DETAIL_TRY(ops::bind(tables_, memory_, device));
    // A copy waits, so the owner is ready for any stream.
    const FaultRecord empty{};
    return device.copy(tables_.fault_record(), &empty, sizeof empty);
  }

  const TableSet<Quantized>& tables() const { return tables_; }
  const TableMemory<Quantized>& memory(int table) const { return Span(memory_)[table]; }
  const RowEncoding& encoding(int table) const { return Span(encodings_)[table]; }

  std::size_t bytes() const {
    std::size_t total = blocks_.bytes() + metadata_.bytes().size();
    for (const Buffer& remapping : remappings_) total += remapping.bytes().size();
    return total;
  }

  template <class Device>
  Status write_rows(int table, std::int64_t first_row, Span<const float> values, const Device& device) {
    Range rows;
    TBE_DETAIL_TRY(check_table_number(tables_.layout(), table));
    const RowEncoding& form = encoding(table);
    TBE_DETAIL_TRY(whole_rows({table, first_row}, values, form.dim, rows));
    const auto row_of = [&](std::int64_t row) { return &values[(row - first_row) * form.dim]; };
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if (!encode_on_host(form, row_of(row), nullptr))
        return Status(Fault{Code::bad_value, table, row, row - first_row, 0, 0, 0});
    }
    return write(table, rows, device, [&](std::int64_t row, std::byte* to) { encode_on_host(form, row_of(row), to); });
  }

  template <class Device>
  Status read_rows(int table, std::int64_t first_row, Span<float> values, const Device& device) const {
    Range rows;
    TBE_DETAIL_TRY(check_table_number(tables_.layout(), table));
    const RowEncoding& form = encoding(table);
    TBE_DETAIL_TRY(whole_rows({table, first_row}, values, form.dim, rows));
    return read(table, rows, device, [&](std::int64_t row, const std::byte* from) {
      decode_row(form, from, &values[(row - first_row) * form.dim]);
    });
  }

  template <class Device>
  Status write_encoded(TableRow first, Span<const std::byte> bytes, int alignment, const Device& device) {
    Range rows;
    RowEncoding given;
    TBE_DETAIL_TRY(whole_encoded_rows(first, bytes, alignment, given, rows));
    return write(first.table, rows, device, [&](std::int64_t row, std::byte* to) {
      std::copy_n(&bytes[(row - first.row) * given.stride()], given.row_bytes(), to);
    });
  }

  template <class Device>
  Status read_encoded(TableRow first, Span<std::byte> bytes, int alignment, const Device& device) const {
    Range rows;
    RowEncoding given;
    TBE_DETAIL_TRY(whole_encoded_rows(first, bytes, alignment, given, rows));
    return read(first.table, rows, device, [&](std::int64_t row, const std::byte* from) {
      std::byte* padding = std::copy_n(from, given.row_bytes(), &bytes[(row - first.row) * given.stride()]);
      std::fill_n(padding, given.stride() - given.row_bytes(), std::byte{0});
    });
  }

 private:
  /// Checks the settings, and fills in all of each table's memory but its address.
  Status measure(const Layout& layout, const std::vector<RowFormat>& formats, const QuantizedOptions& options) {
    if (size_of(formats) != layout.table_count())
      return invalid("the layout has {} tables, but there are {} row formats", layout.table_count(), formats.size());
    if (!options.remappings.empty() && options.remappings.size() != formats.size())
      return invalid("the layout has {} tables, but there are {} remappings", formats.size(),
                     options.remappings.size());
    TBE_DETAIL_TRY(check_alignment(options.row_alignment));
    if ((options.row_alignment & (options.row_alignment - 1)) != 0)
      return invalid("the row alignment of stored tables must be a power of two, not {}", options.row_alignment);
    for (std::size_t index = 0; index < formats.size(); ++index) {
      const Table& table = layout.tables()[index];
      const RowEncoding form{formats[index], table.dim, options.row_alignment, options.fp8};
      TBE_DETAIL_TRY(check_encoding(form));
      const IntegerSpan remapping = options.remappings.empty() ? IntegerSpan() : options.remappings[index];
      std::int64_t stored = table.rows;
      if (!remapping.empty()) TBE_DETAIL_TRY(count_stored_rows(index, table, remapping, stored));
      encodings_.push_back(form);
      memory_.push_back({form.format, {nullptr, stored, form.row_bytes(), form.stride()}, remapping, form.fp8});
    }
    return {};
  }

  static Status count_stored_rows(std::size_t index, const Table& table, const IntegerSpan& remapping,
                                  std::int64_t& stored) {
    if (size_of(remapping) != table.rows)
      return invalid("table {} has {} rows, but its remapping has {}", index, table.rows, remapping.size());
    if (lacks_memory(remapping)) return invalid("the remapping of table {} is a null pointer", index);
    stored = 0;
    for (std::int64_t row = 0; row < table.rows; ++row) {
      if (PlainResolver{static_cast<std::uint32_t>(table.rows)}.resolve(remapping[row]).bad)
        return invalid("table {} remaps row {} to {}, outside its {} rows", index, row, remapping[row], table.rows);
      stored = max(stored, remapping[row] + 1);
    }
    return {};
  }

  template <class Device>
  Status copy_remapping(const Layout& layout, std::size_t table, const Allocator& allocator, const Device& device) {
    IntegerSpan& remapping = memory_[table].remapping;
    const std::size_t bytes = remapping.size() * (remapping.is_64_bit() ? 8 : 4);
    Buffer& buffer = remappings_.emplace_back();
    TBE_DETAIL_TRY(
        buffer.reserve(bytes + Arena::alignment, allocator, "a remapping", layout.tables()[table].placement));
    void* copy = Arena(buffer.bytes()).take_bytes(bytes).data();
    TBE_DETAIL_TRY(device.copy(copy, remapping.data(), bytes));
    remapping = remapping.is_64_bit() ? IntegerSpan(static_cast<std::int64_t*>(copy), remapping.size())
                                      : IntegerSpan(static_cast<std::int32_t*>(copy), remapping.size());
    return {};
  }

  template <class T>
  Status whole_rows(TableRow first, Span<T> values, std::int64_t row_size, Range& rows) const {
    return check_whole_rows(first, values, {memory(first.table).rows.rows, row_size}, rows);
  }

  Status whole_encoded_rows(TableRow first, Span<const std::byte> bytes, int alignment, RowEncoding& given,
                            Range& rows) const {
    TBE_DETAIL_TRY(check_table_number(tables_.layout(), first.table));
    TBE_DETAIL_TRY(check_alignment(alignment));
    given = encoding(first.table);
    given.alignment = alignment;
    return whole_rows(first, bytes, given.stride(), rows);
  }

  /// Calls `body(rows, on_device, on_host)` for pieces of a few megabytes.
  template <class Body>
  Status in_pieces(int table, Range rows, Body body) const {
    const MatrixView<std::byte>& stored = memory(table).rows;
    const std::int64_t most = min(rows.size(), (1 << 20) / stored.stride + 1);
    std::vector<std::byte> staging(static_cast<std::size_t>(most * stored.stride));
    for (std::int64_t first = rows.begin; first < rows.end; first += most) {
      const std::int64_t count = min(most, rows.end - first);
      TBE_DETAIL_TRY(body(first, Span(stored.row(first), count * stored.stride),
                          MatrixView<std::byte>(staging.data(), count, stored.stride)));
    }
    return {};
  }

  template <class Device, class MakeRow>
  Status write(int table, Range rows, const Device& device, MakeRow make_row) {
    return in_pieces(table, rows, [&](std::int64_t first, Span<std::byte> on_device, MatrixView<std::byte> on_host) {
      for (std::int64_t i = 0; i < on_host.rows; ++i) make_row(first + i, on_host.row(i));
      return device.copy(on_device.data(), on_host.data, on_device.size());
    });
  }

  template <class Device, class TakeRow>
  Status read(int table, Range rows, const Device& device, TakeRow take_row) const {
    return in_pieces(table, rows,
                     [&](std::int64_t first, Span<std::byte> on_device, MatrixView<std::byte> on_host) -> Status {
                       TBE_DETAIL_TRY(device.copy(on_host.data, on_device.data(), on_device.size()));
                       for (std::int64_t i = 0; i < on_host.rows; ++i) take_row(first + i, on_host.row(i));
                       return {};
                     });
  }

  TableBlocks blocks_;
  std::vector<Buffer> remappings_;
  Buffer metadata_;
  std::vector<RowEncoding> encodings_;
  std::vector<TableMemory<Quantized>> memory_;
  TableSet<Quantized> tables_;
};

}  // namespace detail
TBE_NAMESPACE_END
