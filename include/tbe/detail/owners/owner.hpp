// What the owners of training tables and of quantized tables have in common: lookups, faults and in-place updates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "../../core/config.hpp"
#include "../../error.hpp"
#include "../../ops/faults.hpp"
#include "../../ops/forward.hpp"
#include "../../ops/rows.hpp"
#include "arguments.hpp"
#include "buffer.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The calls that EmbeddingBags and QuantizedBags share.
///
/// Each call throws an Error, and has a `try_` form that returns the Status instead. A call that fails leaves tables
/// and state as they were. The last argument, if given, replaces the owner's device for that call.
template <class index_t, class Store, class Pooling, class Device>
class TBE_DETAIL_ERROR_ABI Owner {
 protected:
  using On = DeviceArgument<Device>;

 public:
  const Layout& layout() const { return tables().layout(); }
  const Device& device() const { return device_; }
  /// The same tables, for `ops/`.
  const auto& tables() const { return store_.tables(); }
  /// What the owner holds for its tables, their state and their metadata.
  std::size_t table_bytes() const { return store_.bytes(); }

  Bounds bounds() const { return bounds_; }
  void set_bounds(Bounds bounds) { bounds_ = bounds; }

  /// Names the publication that the tables are at, or have changed from. It starts at 0. Checkpoints keep it, and
  /// deltas lead from one version to another.
  std::uint64_t version() const { return version_; }
  void set_version(std::uint64_t version) { version_ = version; }

  // Lookups.

  /// See `ops::output_shape`.
  Shape output_shape(const Batch<index_t>& batch) const {
    Shape shape;
    report(try_output_shape(batch, shape));
    return shape;
  }
  Status try_output_shape(const Batch<index_t>& batch, Shape& shape) const {
    return ops::output_shape<Pooling>(layout(), batch, shape);
  }

  /// See `ops::forward`. Variable batches share one map unless they bring a `Batch::map`, so without one threads
  /// take turns, and lookups on different streams must not overlap.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, On on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), on));
  }
  template <class Output>
  Status try_forward(const Batch<index_t>& batch, Output&& output, On on = {}) const {
    return look_up(batch, on, [&](const Batch<index_t>& mapped) {
      return ops::forward<Pooling>(tables(), mapped, std::forward<Output>(output), on.or_else(device_));
    });
  }

  // Rows in any tables. See `ops/rows.hpp`.

  /// Copies the rows out, back to back: as floats or, into bytes, as they are stored.
  template <class row_t, class Output>
  void gather_rows(const RowIds<row_t>& ids, Output&& values, On on = {}) const {
    report(try_gather_rows(ids, std::forward<Output>(values), on));
  }
  template <class row_t, class Output>
  Status try_gather_rows(const RowIds<row_t>& ids, Output&& values, On on = {}) const {
    const std::lock_guard<std::mutex> lock(shared_->rows_turn);
    TBE_DETAIL_TRY(check_count("rows in one call", size_of(ids.rows), limits::row_ids));
    TBE_DETAIL_TRY(shared_->rows.reserve(ops::gather_bytes(ids), allocator_, "scratch"));
    return ops::gather_rows(tables(), ids, std::forward<Output>(values), shared_->rows.bytes(), on.or_else(device_));
  }

  /// Overwrites the rows in place, from floats or from encoded bytes. The last duplicate wins.
  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, On on = {}) {
    report(try_update_rows(ids, values, UpdateOptions{}, on));
  }
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, On on = {}) {
    return try_update_rows(ids, values, UpdateOptions{}, on);
  }

  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options, On on = {}) {
    report(try_update_rows(ids, values, options, on));
  }
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options, On on = {}) {
    TBE_DETAIL_TRY(check_count("rows in one call", size_of(ids.rows), limits::row_ids));
    const UpdateHeader header = update_header(tables(), ids.rows.size(), row_values_of(values, 1), true);
    TBE_DETAIL_TRY(shared_->rows.reserve(bytes_for<UpdateArrays>(header), allocator_, "an update"));
    return ops::update_rows(tables(), ids, values, options, shared_->rows.bytes(), on.or_else(device_));
  }

  /// The part of `update_rows` that can fail. It touches no table, so it may run beside lookups and commits.
  template <class row_t, class Values>
  void prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                      const UpdateOptions& options = {}, On on = {}) const {
    report(try_prepare_update(ids, values, result, options, on));
  }
  template <class row_t, class Values>
  Status try_prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                            const UpdateOptions& options = {}, On on = {}) const {
    auto& [storage, update] = Access::contents(result);
    update = {};
    TBE_DETAIL_TRY(check_count("rows in one call", size_of(ids.rows), limits::row_ids));
    TBE_DETAIL_TRY(storage.reserve(ops::update_bytes(tables(), ids, values), allocator_, "an update"));
    update = PreparedUpdate(storage.bytes());
    return ops::prepare_update(tables(), ids, values, options, update, on.or_else(device_));
  }

  /// The rest, whole or a slice at a time. It allocates nothing. Lookups must not run beside it.
  void commit(const UpdateBuffer& update, UpdateSlice slice = {}, On on = {}) { report(try_commit(update, slice, on)); }
  Status try_commit(const UpdateBuffer& update, UpdateSlice slice = {}, On on = {}) {
    return ops::commit(tables(), Access::contents(update).update, slice, on.or_else(device_));
  }

  // Faults.

  /// Waits for the device, and reports the first fault since the last call. On the CPU every call reports its own.
  void synchronize(On on = {}) const { report(try_synchronize(on)); }
  Status try_synchronize(On on = {}) const {
    const std::lock_guard<std::mutex> lock(shared_->poller_turn);
    const Status recorded = ops::synchronize(tables(), on.or_else(device_));
    if (recorded.code() == Code::device_error) return recorded;
    TBE_DETAIL_TRY(shared_->poller.collect());
    return recorded;
  }

  /// The same without waiting: reports a fault of the work queued before the previous poll, once that work is done.
  /// Call it once a step, outside any graph capture.
  void poll(On on = {}) const { report(try_poll(on)); }
  Status try_poll(On on = {}) const {
    const std::lock_guard<std::mutex> lock(shared_->poller_turn);
    return shared_->poller.poll(tables().fault_record(), on.or_else(device_));
  }

  /// The ids dropped so far under `Bounds::skip`. Waits for the device.
  SkippedIds skipped_ids(On on = {}) const {
    SkippedIds skipped;
    report(try_skipped_ids(skipped, on));
    return skipped;
  }
  Status try_skipped_ids(SkippedIds& skipped, On on = {}) const {
    return on.or_else(device_).copy(&skipped, &tables().fault_record()->skipped, sizeof skipped);
  }

 protected:
  /// What const calls change.
  struct Shared {
    std::mutex map_turn;
    MapBuffer map;
    std::mutex poller_turn;
    typename Device::FaultPoller poller;
    std::mutex rows_turn;
    Buffer rows;
  };

  Owner(Bounds bounds, const std::optional<Allocator>& allocator, Device device)
      : device_(std::move(device)), allocator_(allocator.value_or(device_.allocator())), bounds_(bounds) {}

  Status open(const Layout& layout) {
    TBE_DETAIL_TRY(check_layout<Pooling>(layout));
    if (allocator_.allocate == nullptr || allocator_.deallocate == nullptr)
      return invalid("the allocator needs both allocate and deallocate");
    return shared_->poller.open();
  }

  void report(const Status& status) const {
    if (!status.ok()) raise_error(error_in(layout(), status));
  }

  Batch<index_t> with_bounds(Batch<index_t> batch) const {
    batch.bounds = batch.bounds.value_or(bounds_);
    return batch;
  }

  template <class Operation>
  Status look_up(const Batch<index_t>& given, On on, Operation operation) const {
    Batch<index_t> batch = with_bounds(given);
    if (!MapBuffer::needed_by(batch)) return operation(batch);
    const std::lock_guard<std::mutex> lock(shared_->map_turn);
    TBE_DETAIL_TRY(shared_->map.attach(layout(), batch, allocator_, on.or_else(device_)));
    return operation(batch);
  }

  Device device_;
  Allocator allocator_;
  Bounds bounds_;
  std::uint64_t version_ = 0;
  Store store_;
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
};

}  // namespace detail
TBE_NAMESPACE_END
