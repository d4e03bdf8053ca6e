// The owner of a set of quantized tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/config.hpp"
#include "core/options.hpp"
#include "cpu/device.hpp"
#include "detail/owners/quantized_tables.hpp"
#include "detail/owners/set_aside.hpp"
#include "encoding.hpp"
#include "ops/quantize.hpp"
#include "policies/pooling.hpp"
#include "table_owner.hpp"

TBE_NAMESPACE_BEGIN

/// Owns tables for serving, each in a row format of its own. They start at zero, and can be looked up and overwritten,
/// but not trained. Its base, TableOwner, has the lookups and the in-place updates, and says how errors are reported.
///
/// Threads may share an owner for its const calls. Only `prepare_update` may also run beside a call that is not const.
/// An owner can be moved but not copied.
///
/// @tparam index_t The type of the ids: `std::int32_t` or `std::int64_t`.
/// @tparam Pooling Sum, Mean, Sequence or a policy of your own.
/// @tparam Device Cpu, Cuda, Meta or a device of your own.
template <class index_t, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI QuantizedBags : public TableOwner<index_t, Quantized, Pooling, Device> {
  using Base = TableOwner<index_t, Quantized, Pooling, Device>;
  using Base::allocator_, Base::attempt, Base::device_, Base::report, Base::shared_, Base::store_, Base::tables_;

 public:
  /// Allocates the tables, and returns when they are ready.
  /// @param layout The tables and the features that read them.
  /// @param formats One for each table.
  /// @param options The bounds mode, the allocator, the padding of rows, the fp8 exponent and the remappings.
  /// @param device The device that calls run on by default.
  /// @throws Error If the layout, a format, an option or a remapping is wrong, or memory runs out. Sequence refuses
  ///   tables of different widths.
  TBE_DETAIL_OUT_OF_LINE QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats,
                                       const QuantizedOptions& options, const Device& device = {})
      : QuantizedBags(options, layout, device) {
    check(create(layout, formats, options));
  }

  /// Allocates the tables with the default QuantizedOptions, and returns when they are ready.
  /// @param layout The tables and the features that read them.
  /// @param formats One for each table.
  /// @param device The device that calls run on by default.
  /// @throws Error If the layout or a format is wrong, or memory runs out.
  QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats, const Device& device = {})
      : QuantizedBags(layout, formats, QuantizedOptions{}, device) {}

  /// The form of the constructor that returns its error instead of throwing it. It puts the new owner in `result`,
  /// which it leaves as it was on failure.
  TBE_DETAIL_OUT_OF_LINE static Status try_create(std::optional<QuantizedBags>& result, const Layout& layout,
                                                  const std::vector<RowFormat>& formats,
                                                  const QuantizedOptions& options = {}, const Device& device = {}) {
    return detail::without_throwing([&]() -> Status {
      QuantizedBags bags(options, layout, device);
      TBE_DETAIL_TRY(bags.create(layout, formats, options));
      result = std::move(bags);
      return {};
    });
  }

  /// How a table's rows are stored: their format, width and padding.
  /// @param table The table's place in the layout.
  /// @throws Error If there is no such table.
  const RowEncoding& encoding(int table) const {
    report(detail::check_table_number(this->layout(), table));
    return store_.table(table).encoding;
  }

  using Base::forward, Base::try_forward;

  /// Prepares a batch for `forward(plan, output)`: it finds the batch's keys, and brings its rows into the caches. They
  /// are pinned until the buffer is reused or dropped. It may run, on another stream, beside the `forward` of other
  /// prefetched plans, and beside nothing else.
  /// @param batch The batch. The plan keeps a copy, and refers only to its `map`, if it brings one.
  /// @param result Receives the plan. After an error it holds none.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. Bad ids and offsets are left for `forward`.
  void prefetch(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) {
    report(try_prefetch(batch, result, on));
  }
  /// The form of `prefetch` that returns its error instead of throwing it.
  Status try_prefetch(const Batch<index_t>& batch, PlanBuffer& result, OptionalDevice<Device> on = {}) {
    return this->write_plan(result, on, [&](detail::Workspace& workspace, const Device& device) -> Status {
      Batch<index_t> mapped = this->with_bounds(batch);
      TBE_DETAIL_TRY(workspace.start(this->layout(), mapped, allocator_, device));
      return this->bring_in(mapped, workspace, device);
    });
  }

  /// Looks up a prefetched batch, with the same results as `forward` on the batch itself.
  /// @param planned What `prefetch` filled. If that ran on a stream of your own, order this call after it.
  /// @param output Receives the result, as in `forward`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the buffer holds no batch that was prefetched for this layout, or the output has the wrong shape.
  template <class Output>
  void forward(const PlanBuffer& planned, Output&& output, OptionalDevice<Device> on = {}) const {
    report(try_forward(planned, std::forward<Output>(output), on));
  }
  /// The form of `forward` that returns its error instead of throwing it.
  template <class Output>
  Status try_forward(const PlanBuffer& planned, Output&& output, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      return this->look_up(planned, device, [&](const Batch<index_t>& rows) {
        return ops::forward<Pooling>(tables_, rows, std::forward<Output>(output), device);
      });
    });
  }

  /// Copies encoded rows, such as FBGEMM's, from host memory, and returns when it is done. The bytes are stored as they
  /// are, unchecked.
  /// @param table The table's place in the layout.
  /// @param first_row The first stored row to write.
  /// @param bytes The rows in the table's format, as `std::byte` or `std::uint8_t`.
  /// @param row_alignment Each row of `bytes` is padded to a multiple of this, from 1 to 4096.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, the alignment is out of range, or the bytes are not whole rows within the
  ///   table.
  void write_encoded_rows(int table, std::int64_t first_row, HostSpan<const std::byte> bytes, int row_alignment = 1,
                          OptionalDevice<Device> on = {}) {
    report(try_write_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  /// The form of `write_encoded_rows` that returns its error instead of throwing it.
  Status try_write_encoded_rows(int table, std::int64_t first_row, HostSpan<const std::byte> bytes,
                                int row_alignment = 1, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      return this->on_host(table, first_row, detail::size_of(bytes) / encoding(table).row_bytes(), device, [&] {
        return detail::write_encoded(store_.table(table), {table, first_row}, {bytes, row_alignment}, device);
      });
    });
  }

  /// Copies rows to host memory as they are encoded, and returns when it is done.
  /// @param table The table's place in the layout.
  /// @param first_row The first stored row to read.
  /// @param bytes Receives the rows, as `std::byte` or `std::uint8_t`. Its size says how many.
  /// @param row_alignment Each row of `bytes` is padded with zeros to a multiple of this, from 1 to 4096.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, the alignment is out of range, or the bytes are not whole rows within the
  ///   table.
  void read_encoded_rows(int table, std::int64_t first_row, HostSpan<std::byte> bytes, int row_alignment = 1,
                         OptionalDevice<Device> on = {}) const {
    report(try_read_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  /// The form of `read_encoded_rows` that returns its error instead of throwing it.
  Status try_read_encoded_rows(int table, std::int64_t first_row, HostSpan<std::byte> bytes, int row_alignment = 1,
                               OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      return detail::read_encoded(store_.table(table), {table, first_row}, {bytes, row_alignment}, device);
    });
  }

  /// Encodes rows that are in device memory, such as an EmbeddingBags' `memory(table).weights`, into a table.
  /// @param table The table's place in the layout.
  /// @param first_row The first stored row to write.
  /// @param values Rows of float, Half or BFloat16, as wide as the table.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
  ///   lacks, and a value that is not finite or that the format cannot hold, are faults, after which no row is written.
  template <class T>
  void quantize(int table, std::int64_t first_row, MatrixView<T> values, OptionalDevice<Device> on = {}) {
    report(try_quantize(table, first_row, values, on));
  }
  /// The form of `quantize` that returns its error instead of throwing it.
  template <class T>
  Status try_quantize(int table, std::int64_t first_row, MatrixView<T> values, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_range<Device>(tables_, table, values));
      const auto encode = [&](MatrixView<T> rows) { return ops::quantize(tables_, {table, first_row}, rows, device); };
      if (!detail::Extent(values).overlaps(detail::Extent(store_.table(table).rows))) return encode(values);
      return shared_->rows.use(device, [&](detail::Buffer& scratch) {
        TBE_DETAIL_TRY(detail::set_aside(values, scratch, allocator_, device));
        return encode(values);
      });
    });
  }

  /// Decodes rows of a table to floats in device memory.
  /// @param table The table's place in the layout.
  /// @param first_row The first stored row to read.
  /// @param values Receives the rows. It is as wide as the table.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
  ///   lacks is a fault.
  void dequantize(int table, std::int64_t first_row, MatrixView<float> values, OptionalDevice<Device> on = {}) const {
    report(try_dequantize(table, first_row, values, on));
  }
  /// The form of `dequantize` that returns its error instead of throwing it.
  Status try_dequantize(int table, std::int64_t first_row, MatrixView<float> values,
                        OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      return ops::dequantize(tables_, {table, first_row}, values, device);
    });
  }

 private:
  friend detail::Access;

  /// Allocates no device memory, and so cannot fail.
  QuantizedBags(const QuantizedOptions& options, const Layout& layout, const Device& device)
      : Base(layout, options.bounds, options.allocator, device) {}

  TBE_DETAIL_COLD Status create(const Layout& layout, const std::vector<RowFormat>& formats,
                                const QuantizedOptions& options) {
    TBE_DETAIL_TRY(this->open(layout));
    TBE_DETAIL_TRY(detail::shape_quantized(store_.tables(), layout, formats, options));
    for (int table = 0; table < layout.table_count(); ++table)
      TBE_DETAIL_TRY(detail::copy_remapping(store_.tables()[table], detail::ordinary(layout.table(table).placement),
                                            allocator_, device_));
    TBE_DETAIL_TRY(this->allocate(layout, {}));
    // A copy waits, so the owner is ready for any stream.
    const FaultRecord empty{};
    return device_.copy(tables_.fault_record(), &empty, sizeof empty);
  }
};

TBE_NAMESPACE_END
