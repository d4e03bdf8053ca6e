// A plan's own copy of its batch, for `forward(plan, output)` and for a backward pass that has yet to find its keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "../../cache/detail/operations.hpp"
#include "../../core/batch.hpp"
#include "../../core/config.hpp"
#include "../../detail/owners/buffer.hpp"
#include "operations.hpp"
#include "pins.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Copies the three arrays of a batch in one launch.
struct CopyArrays {
  struct Array {
    void* to;
    const void* from;
    std::int64_t words;
  } arrays[3];

  TBE_HOST_DEVICE void operator()(std::int64_t word) const {
    for (const Array& array : arrays) {
      if (word < array.words)
        static_cast<std::uint32_t*>(array.to)[word] = static_cast<const std::uint32_t*>(array.from)[word];
    }
  }

  template <class Device>
  Status run(const Device& device) const {
    if constexpr (Device::on_host) {
      for (const Array& array : arrays) {
        if (array.words != 0)
          TBE_DETAIL_TRY(device.copy(array.to, array.from, static_cast<std::size_t>(array.words) * 4));
      }
      return {};
    } else {
      return run_for_each(max(arrays[0].words, arrays[1].words), *this, device);
    }
  }
};

struct CopiedSizes {
  std::int64_t ids = 0;
  std::int64_t offsets = 0;
  std::int64_t weights = 0;
  int id_bytes = 0;
  int offset_bytes = 0;
  bool keyed = false;
  bool cached = false;
};

struct CopiedArrays {
  std::byte* ids = nullptr;
  std::byte* rows = nullptr;
  std::byte* offsets = nullptr;
  float* weights = nullptr;
  CacheSlots slots;

  CopiedArrays() = default;
  CopiedArrays(Arena& arena, const CopiedSizes& sizes)
      : ids(arena.take<std::byte>(sizes.ids * sizes.id_bytes)),
        rows(arena.take<std::byte>(sizes.keyed ? sizes.ids * sizes.id_bytes : 0)),
        offsets(arena.take<std::byte>(sizes.offsets * sizes.offset_bytes)),
        weights(arena.take<float>(sizes.weights)),
        slots(arena.take_bytes(sizes.cached ? slots_bytes(sizes.ids, sizes.id_bytes == 8, true) : 0)) {}
};

class BatchCopy {
 public:
  Pin pin;

  void forget() {
    pin.drop();
    sizes_ = {};
  }

  bool empty() const { return sizes_.offsets == 0; }
  std::size_t size() const { return storage_.size(); }

  /// Whether it was kept for tables like these, or for these before they grew.
  template <class index_t>
  bool fits(const Layout& layout, const PinBoard& board) const {
    return !empty() && sizes_.id_bytes == sizeof(index_t) && (layout_ == layout.fingerprint() || pin.is_on(board));
  }

  template <class index_t, class emb_t>
  Status reserve(const TableSet<emb_t>& tables, const Capacity& capacity, const MemorySource& source) {
    return make_room({capacity.indices, capacity.bags + 1, capacity.indices, sizeof(index_t), 8,
                      tables.layout().has_keys(), has_caches(tables)},
                     source);
  }

  /// Takes a batch that has been checked, and mapped if it is variable.
  template <class emb_t, class index_t, class Device>
  Status keep(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const MemorySource& source,
              const Device& device) {
    const CopiedSizes sizes{size_of(batch.indices),
                            size_of(batch.offsets),
                            size_of(batch.weights),
                            sizeof(index_t),
                            batch.offsets.is_64_bit() ? 8 : 4,
                            tables.layout().has_keys(),
                            has_caches(tables)};
    TBE_DETAIL_TRY(make_room(sizes, source));
    Arena arena(storage_.bytes());
    arrays_ = CopiedArrays(arena, sizes);
    const CopyArrays copy{{{arrays_.ids, batch.indices.data(), sizes.ids * sizes.id_bytes / 4},
                           {arrays_.offsets, batch.offsets.data(), sizes.offsets * sizes.offset_bytes / 4},
                           {arrays_.weights, batch.weights.data(), sizes.weights}}};
    TBE_DETAIL_TRY(copy.run(device));
    sizes_ = sizes;
    map_ = batch.map == nullptr ? std::nullopt : std::optional<BagMap>(*batch.map);
    bounds_ = batch.bounds;
    layout_ = tables.layout().fingerprint();
    return {};
  }

  /// The batch as it was given.
  template <class index_t>
  Batch<index_t> given() const {
    Batch<index_t> batch({reinterpret_cast<const index_t*>(arrays_.ids), sizes_.ids},
                         sizes_.offset_bytes == 8
                             ? Offsets(reinterpret_cast<const std::int64_t*>(arrays_.offsets), sizes_.offsets)
                             : Offsets(reinterpret_cast<const std::int32_t*>(arrays_.offsets), sizes_.offsets),
                         {arrays_.weights, sizes_.weights});
    batch.map = map_ ? &*map_ : nullptr;
    batch.bounds = bounds_;
    return batch;
  }

  /// Where the rows of its ids are. In a layout without keys they are the ids.
  template <class index_t>
  Span<index_t> rows() const {
    return {reinterpret_cast<index_t*>(sizes_.keyed ? arrays_.rows : arrays_.ids), sizes_.ids};
  }

  template <class index_t>
  Batch<index_t> resolved() const {
    Batch<index_t> batch = given<index_t>();
    batch.indices = rows<index_t>();
    batch.slots = &arrays_.slots;
    return batch;
  }

  CacheSlots& slots() { return arrays_.slots; }

  /// Pins its slots and `resolved`, which stands for its rows and may refer to `map`.
  void pin_on(const std::shared_ptr<PinBoard>& board, const KeySource& resolved, const SharedBuffer& map) {
    pin = Pin(board, {resolved, arrays_.slots, {storage_.share(), map.share()}});
  }

 private:
  TBE_DETAIL_OUT_OF_LINE Status make_room(const CopiedSizes& sizes, const MemorySource& source) {
    forget();
    return storage_.reserve(bytes_for<CopiedArrays>(sizes), source, "a plan's batch");
  }

  SharedBuffer storage_;
  CopiedSizes sizes_;
  CopiedArrays arrays_;
  std::optional<BagMap> map_;
  std::optional<Bounds> bounds_;
  std::uint64_t layout_ = 0;  // Its fingerprint.
};

}  // namespace detail
TBE_NAMESPACE_END
