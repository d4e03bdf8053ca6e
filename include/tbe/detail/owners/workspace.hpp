// The memory that one batch needs, grown on demand and then reused.
#pragma once

#include <cstddef>

#include "../../core/config.hpp"
#include "../../core/plan.hpp"
#include "../../keys/detail/batch_copy.hpp"
#include "../../ops/backward.hpp"
#include "../../ops/map_bags.hpp"
#include "../../ops/shapes.hpp"
#include "buffer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

class MapBuffer {
 public:
  Status reserve(const Layout& layout, int ranks, const MemorySource& allocator) {
    return storage_.reserve(ops::map_bytes(layout, ranks), allocator, "a variable batch's map");
  }

  template <class index_t>
  static bool needed_by(const Batch<index_t>& batch) {
    return batch.map == nullptr && batch.batch_sizes.given();
  }

  /// Points a variable batch that has no map at this one.
  template <class index_t, class Device>
  TBE_DETAIL_OUT_OF_LINE Status attach(const Layout& layout, Batch<index_t>& batch, const MemorySource& allocator,
                                       const Device& device) {
    const BatchSizes& sizes = batch.batch_sizes;
    // A wrong count of ranks must be refused for what it is, not first allocated for.
    if (size_of(sizes.sizes) == std::int64_t{layout.feature_count()} * sizes.ranks)
      TBE_DETAIL_TRY(reserve(layout, sizes.ranks, allocator));
    map_ = BagMap(storage_.bytes());
    batch.map = &map_;
    return ops::map_bags(layout, sizes, map_, device);
  }

  std::size_t size() const { return storage_.size(); }
  const SharedBuffer& storage() const { return storage_; }

 private:
  SharedBuffer storage_;
  BagMap map_;
};

struct Workspace {
  MapBuffer map;
  Buffer storage;
  Buffer scratch;
  Plan plan;
  BatchCopy kept;

  template <class Device>
  Status reserve_scratch(const Layout& layout, const Capacity& capacity, const MemorySource& allocator,
                         const Device& device) {
    return scratch.reserve(ops::scratch_bytes(layout, capacity, device), allocator, "scratch");
  }

  template <class Device>
  Status reserve(const Layout& layout, const Capacity& capacity, const MemorySource& allocator, const Device& device) {
    plan = {};
    TBE_DETAIL_TRY(storage.reserve(ops::plan_bytes(layout, capacity, device), allocator, "a plan"));
    return reserve_scratch(layout, capacity, allocator, device);
  }

  void forget() {
    plan = {};
    kept.forget();
  }

  /// Drops the plan, and maps the batch if it is variable.
  template <class index_t, class Device>
  Status start(const Layout& layout, Batch<index_t>& batch, const MemorySource& allocator, const Device& device) {
    forget();
    return MapBuffer::needed_by(batch) ? map.attach(layout, batch, allocator, device) : Status{};
  }

  /// Does that, and allocates all that `fill_plan` needs.
  template <class Pooling, class index_t, class Device>
  Status make_room(const Layout& layout, Batch<index_t>& batch, const MemorySource& allocator, const Device& device) {
    Capacity capacity;
    TBE_DETAIL_TRY(start(layout, batch, allocator, device));
    TBE_DETAIL_TRY(ops::capacity_of<Pooling>(layout, batch, capacity));
    return reserve(layout, capacity, allocator, device);
  }

  template <class Pooling, class emb_t, class index_t, class Device>
  Status fill_plan(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Device& device) {
    plan = Plan(storage.bytes());
    return ops::plan<Pooling>(tables, batch, plan, scratch.bytes(), device);
  }

  std::size_t bytes() const { return map.size() + storage.size() + scratch.size() + kept.size(); }
};

}  // namespace detail
TBE_NAMESPACE_END
