// The owner of a set of quantized tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/config.hpp"
#include "cpu/device.hpp"
#include "detail/owners/owner.hpp"
#include "detail/owners/quantized_store.hpp"
#include "ops/quantize.hpp"
#include "policies/pooling.hpp"

TBE_NAMESPACE_BEGIN

/// Tables that start at zero, each in a row format of its own, for lookups and in-place updates.
///
/// Threads may share it for its const calls. Only `prepare_update` may also run beside a call that is not const.
template <class index_t, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI QuantizedBags : public detail::Owner<index_t, detail::QuantizedStore, Pooling, Device> {
  using Base = detail::Owner<index_t, detail::QuantizedStore, Pooling, Device>;
  using Base::device_, Base::report, Base::store_;
  using typename Base::On;

 public:
  /// `formats` has one entry for each table.
  QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats, const Device& device = {})
      : QuantizedBags(layout, formats, QuantizedOptions{}, device) {}

  QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats, const QuantizedOptions& options,
                const Device& device = {})
      : QuantizedBags(options, device) {
    check(create(layout, formats, options));
  }

  /// Leaves `result` as it was on failure.
  static Status try_create(std::optional<QuantizedBags>& result, const Layout& layout,
                           const std::vector<RowFormat>& formats, const QuantizedOptions& options = {},
                           const Device& device = {}) {
    QuantizedBags bags(options, device);
    TBE_DETAIL_TRY(bags.create(layout, formats, options));
    result = std::move(bags);
    return {};
  }

  /// How a table's rows are stored.
  const RowEncoding& encoding(int table) const {
    report(detail::check_table_number(this->layout(), table));
    return store_.encoding(table);
  }

  /// Views of a table's stored rows and its remapping, in device memory.
  const TableMemory<Quantized>& memory(int table) const {
    report(detail::check_table_number(this->layout(), table));
    return store_.memory(table);
  }

  // Consecutive rows of one table. Of a pruned table these are stored rows, not ids.

  /// Quantizes whole rows from host memory. Returns when done.
  void write_rows(int table, std::int64_t first_row, detail::HostFloats values, On on = {}) {
    report(try_write_rows(table, first_row, values, on));
  }
  Status try_write_rows(int table, std::int64_t first_row, detail::HostFloats values, On on = {}) {
    return store_.write_rows(table, first_row, values, on.or_else(device_));
  }

  /// Decodes whole rows to host memory. Returns when done.
  void read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    report(try_read_rows(table, first_row, values, on));
  }
  Status try_read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    return store_.read_rows(table, first_row, values, on.or_else(device_));
  }

  /// Copies encoded rows, each padded to `row_alignment`, from host memory as they are. Returns when done.
  void write_encoded_rows(int table, std::int64_t first_row, detail::BytesOf<const std::byte> bytes,
                          int row_alignment = 1, On on = {}) {
    report(try_write_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  Status try_write_encoded_rows(int table, std::int64_t first_row, detail::BytesOf<const std::byte> bytes,
                                int row_alignment = 1, On on = {}) {
    return store_.write_encoded({table, first_row}, bytes, row_alignment, on.or_else(device_));
  }

  /// The other way, with zeros for padding.
  void read_encoded_rows(int table, std::int64_t first_row, detail::BytesOf<std::byte> bytes, int row_alignment = 1,
                         On on = {}) const {
    report(try_read_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  Status try_read_encoded_rows(int table, std::int64_t first_row, detail::BytesOf<std::byte> bytes,
                               int row_alignment = 1, On on = {}) const {
    return store_.read_encoded({table, first_row}, bytes, row_alignment, on.or_else(device_));
  }

  /// Quantizes rows that are on the device, such as `EmbeddingBags::memory(table).weights`. See `ops::quantize`.
  template <class T>
  void quantize(int table, std::int64_t first_row, MatrixView<T> values, On on = {}) {
    report(try_quantize(table, first_row, values, on));
  }
  template <class T>
  Status try_quantize(int table, std::int64_t first_row, MatrixView<T> values, On on = {}) {
    return ops::quantize(this->tables(), {table, first_row}, values, on.or_else(device_));
  }

  /// Decodes rows to device memory.
  void dequantize(int table, std::int64_t first_row, MatrixView<float> values, On on = {}) const {
    report(try_dequantize(table, first_row, values, on));
  }
  Status try_dequantize(int table, std::int64_t first_row, MatrixView<float> values, On on = {}) const {
    return ops::dequantize(this->tables(), {table, first_row}, values, on.or_else(device_));
  }

 private:
  QuantizedBags(const QuantizedOptions& options, const Device& device)
      : Base(options.bounds, options.allocator, device) {}

  TBE_DETAIL_COLD Status create(const Layout& layout, const std::vector<RowFormat>& formats,
                                const QuantizedOptions& options) {
    TBE_DETAIL_TRY(this->open(layout));
    return store_.create(layout, formats, options, this->allocator_, device_);
  }
};

TBE_NAMESPACE_END
