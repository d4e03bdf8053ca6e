// The owner of a set of quantized tables.
#pragma once

#include "ops/rows.hpp"
#include "table_owner.hpp"

TBE_NAMESPACE_BEGIN

/// Owns tables for serving, each in a row format of its own. They start at zero, and can be looked up and overwritten,
/// but not trained. Its base, TableOwner, has the lookups and the in-place updates, says how errors are reported, and
/// describes the template parameters.
///
/// Threads may share an owner for its const calls. `prefetch` may run beside them too, and `prepare_update` beside any
/// call. An owner can be moved but not copied.
template <class index_t, class Pooling = Sum, class Device = Cpu>
class TBE_DETAIL_ERROR_ABI QuantizedBags : public TableOwner<index_t, Quantized, Pooling, Device> {
  using Base = TableOwner<index_t, Quantized, Pooling, Device>;
  using Base::attempt, Base::bound, Base::model, Base::report;
  using typename Base::Lease;

 public:
  using typename Base::On;

  /// Allocates the tables, and returns when they are ready.
  /// @param formats One for each table.
  /// @param options The bounds mode, the allocator, the padding of rows, the fp8 exponent and the remappings.
  /// @throws Error If the layout, a format, an option or a remapping is wrong, or memory runs out. Sequence refuses
  ///   tables of different widths.
  TBE_DETAIL_OUT_OF_LINE QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats,
                                       const QuantizedOptions& options, const Device& device = {})
      : QuantizedBags(options, layout, device) {
    check(create(formats, options));
  }

  /// The same with the default QuantizedOptions.
  QuantizedBags(const Layout& layout, const std::vector<RowFormat>& formats, const Device& device = {})
      : QuantizedBags(layout, formats, QuantizedOptions{}, device) {}

  /// The `try_` form of the constructor. It puts the new owner in `result`, which a failure leaves as it was.
  TBE_DETAIL_OUT_OF_LINE static Status try_create(std::optional<QuantizedBags>& result, const Layout& layout,
                                                  const std::vector<RowFormat>& formats,
                                                  const QuantizedOptions& options = {}, const Device& device = {}) {
    const auto allocate = [&](QuantizedBags& bags) { return bags.create(formats, options); };
    return Base::try_make(result, allocate, options, layout, device);
  }

  /// Makes an owner of tables in the caller's device memory, which must outlive it. It leaves them as they are.
  /// @param memory One for each table. The owner allocates the `index`, `key_counts` and `cache` that are left out.
  /// @param options The bounds mode and the allocator. The rest is what `memory` says.
  /// @throws Error If the layout is wrong, a table's memory does not fit it, or memory runs out.
  static QuantizedBags borrow(const Layout& layout, Span<const TableMemory<Quantized>> memory,
                              const QuantizedOptions& options = {}, const Device& device = {}) {
    QuantizedBags bags(options, layout, device);
    check(bags.create_over(memory, options));
    return bags;
  }
  static Status try_borrow(std::optional<QuantizedBags>& result, const Layout& layout,
                           Span<const TableMemory<Quantized>> memory, const QuantizedOptions& options = {},
                           const Device& device = {}) {
    const auto allocate = [&](QuantizedBags& bags) { return bags.create_over(memory, options); };
    return Base::try_make(result, allocate, options, layout, device);
  }

  /// How a table's rows are stored: their format, width and padding.
  const RowEncoding& encoding(int table) const {
    report(detail::check_table_number(this->layout(), table));
    return model().store()[table].encoding;
  }

  /// Copies encoded rows, such as FBGEMM's, from host memory to the stored rows from `first_row` on, and returns when
  /// it is done. The `bytes` are `std::byte` or `std::uint8_t` in the table's format, and are stored as they are,
  /// unchecked. Each of their rows is padded to a multiple of `row_alignment`, from 1 to 4096.
  /// @throws Error If the alignment is out of range, or the bytes are not whole rows within the table.
  void write_encoded_rows(int table, std::int64_t first_row, HostSpan<const std::byte> bytes, int row_alignment = 1,
                          On on = {}) {
    report(try_write_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  Status try_write_encoded_rows(int table, std::int64_t first_row, HostSpan<const std::byte> bytes,
                                int row_alignment = 1, On on = {}) {
    return this->attempt_rewrite("write_encoded_rows", on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      TBE_DETAIL_TRY(lease.pause());
      if (!bytes.empty()) TBE_DETAIL_TRY(model().check_has_had_keys(table, lease.device));
      const detail::StoredTable& stored = model().store()[table];
      const auto rows = detail::rows_from({table, first_row}, detail::size_of(bytes) / stored.encoding.row_bytes());
      return detail::stages::write_on_host(bound(), rows, device, [&] {
        return detail::write_encoded(stored, {table, first_row}, {bytes, row_alignment}, device);
      });
    });
  }

  /// The reverse of `write_encoded_rows`, with the same arguments and errors: copies as many rows as `bytes` has room
  /// for to host memory, as they are encoded and padded with zeros. It returns when it is done.
  void read_encoded_rows(int table, std::int64_t first_row, HostSpan<std::byte> bytes, int row_alignment = 1,
                         On on = {}) const {
    report(try_read_encoded_rows(table, first_row, bytes, row_alignment, on));
  }
  Status try_read_encoded_rows(int table, std::int64_t first_row, HostSpan<std::byte> bytes, int row_alignment = 1,
                               On on = {}) const {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_table_number(this->layout(), table));
      return detail::read_encoded(model().store()[table], {table, first_row}, {bytes, row_alignment}, device);
    });
  }

  /// Encodes rows that are in device memory into a table. To take those of an EmbeddingBags, call `publish`.
  /// @param first_row The first stored row to write.
  /// @param values Rows of float, Half or BFloat16, as wide as the table.
  /// @throws Error If `values` has the wrong width, stride or pointer. A row that the table lacks, and a value that is
  ///   not finite or that the format cannot hold, are faults, after which no row is written.
  template <class T>
  void quantize(int table, std::int64_t first_row, MatrixView<T> values, On on = {}) {
    report(try_quantize(table, first_row, values, on));
  }
  template <class T>
  Status try_quantize(int table, std::int64_t first_row, MatrixView<T> values, On on = {}) {
    return this->attempt_rewrite("quantize", on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_range<Device>(bound(), table, values));
      TBE_DETAIL_TRY(lease.pause());
      if (values.rows != 0) TBE_DETAIL_TRY(model().check_has_had_keys(table, lease.device));
      // Rows that lie in the table are read from a copy.
      if (detail::Extent(values).overlaps(detail::Extent(model().store()[table].rows))) {
        const std::size_t bytes = static_cast<std::size_t>(detail::Extent::span_of(values)) * sizeof(T);
        Span<std::byte> scratch;
        TBE_DETAIL_TRY(model().scratch(bytes + detail::Arena::alignment, lease, scratch));
        void* copy = detail::Arena(scratch).take_bytes(bytes).data();
        TBE_DETAIL_TRY(device.copy(copy, std::exchange(values.data, static_cast<T*>(copy)), bytes));
      }
      return ops::quantize(this->tables(), {table, first_row}, values, device);
    });
  }

  /// Decodes the stored rows from `first_row` on to `values`, which is in device memory and as wide as the table.
  /// @throws Error If `values` has the wrong width, stride or pointer. A row that the table lacks is a fault.
  void dequantize(int table, std::int64_t first_row, MatrixView<float> values, On on = {}) const {
    report(try_dequantize(table, first_row, values, on));
  }
  Status try_dequantize(int table, std::int64_t first_row, MatrixView<float> values, On on = {}) const {
    return attempt(on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(lease.read());
      return ops::dequantize(this->tables(), {table, first_row}, values, device);
    });
  }

 private:
  friend detail::Access;

  /// Allocates no device memory, and so cannot fail.
  QuantizedBags(const QuantizedOptions& options, const Layout& layout, const Device& device)
      : Base(layout, options.bounds, device) {}

  TBE_DETAIL_COLD Status create(const std::vector<RowFormat>& formats, const QuantizedOptions& options) {
    std::vector<detail::TableShape> shapes;
    TBE_DETAIL_TRY(detail::check_layout(this->layout(), detail::list_of<Pooling>()));
    TBE_DETAIL_TRY(detail::shape_quantized(shapes, this->layout(), formats, options));
    return Base::create({shapes.size(), [&](std::size_t table) { return shapes[table]; }}, options.allocator, {});
  }

  TBE_DETAIL_COLD Status create_over(Span<const TableMemory<Quantized>> memory, const QuantizedOptions& options) {
    TBE_DETAIL_TRY(detail::check_layout(this->layout(), detail::list_of<Pooling>()));
    TBE_DETAIL_TRY(detail::check_memory_count(this->layout(), memory.size()));
    const auto shape = [&](std::size_t table) {
      detail::TableShape lent(detail::bytes_of(memory[table]), this->layout().tables()[table].dim);
      if (detail::check_encoding(lent.encoding).ok())
        lent.rows.cols = detail::min(lent.rows.cols, lent.encoding.row_bytes());
      return lent;
    };
    return Base::create({memory.size(), shape}, options.allocator, {});
  }
};

TBE_NAMESPACE_END
