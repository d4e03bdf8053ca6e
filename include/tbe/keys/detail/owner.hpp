// What an owner keeps for its keyed tables: their indexes, their counts, the live plans and the scratch of admissions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/owners/scratch_pool.hpp"
#include "../../detail/owners/table_store.hpp"
#include "../ops.hpp"
#include "batch_copy.hpp"
#include "snapshot.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Device>
class OwnedKeys {
 public:
  /// Gives each keyed table an empty index. Indexes are in the device's own memory, wherever the rows are.
  TBE_DETAIL_COLD Status allocate(const Layout& layout, Span<StoredTable> tables, const MemorySource& source,
                                  const Device& device) {
    source_ = source;
    if (!layout.has_keys()) return {};
    const auto take_indexes = [&](Arena& arena) {
      for (int table = 0; table < layout.table_count(); ++table)
        tables[table].index = arena.take_bytes(index_bytes(layout.table(table)));
    };
    bool borrowed = false;
    for (const StoredTable& table : tables) borrowed |= !table.index.empty();
    if (!borrowed) {
      TBE_DETAIL_TRY(lay_out(indexes_, {source, "the tables' keys"}, take_indexes));
      if (!source.allocator().zeroes) TBE_DETAIL_TRY(clear_words(indexes_.bytes(), device));
    }
    // In host memory that the device writes, which only the device's own allocator is sure to give.
    const std::vector<KeyCounts> none(tables.size());
    const std::size_t bytes = none.size() * sizeof(KeyCounts);
    TBE_DETAIL_TRY(counts_.reserve(bytes + Arena::alignment, Device::on_host ? source : MemorySource(device),
                                   "the counts of keys", Device::on_host ? Placement::device : Placement::cached));
    auto* counts = Arena(counts_.bytes()).take<KeyCounts>(layout.table_count());
    for (int table = 0; table < layout.table_count(); ++table) tables[table].key_counts = counts + table;
    published_.resize(tables.size());
    board_->reserve();
    return device.copy(counts, none.data(), bytes);
  }

  PinBoard& board() const { return *board_; }
  const std::shared_ptr<PinBoard>& shared_board() const { return board_; }
  std::size_t table_bytes() const { return indexes_.size() + counts_.size(); }
  std::size_t workspace_bytes() const { return found_.bytes() + scratch_.bytes(); }

  static KeyCounts counts_of(const StoredTable& table) {
    if (!Device::has_data) return {};
    const auto read = [](const std::int64_t& count) { return __atomic_load_n(&count, __ATOMIC_RELAXED); };
    const KeyCounts& counts = *table.key_counts;
    return {read(counts.held), read(counts.admitted), read(counts.evicted), read(counts.refused)};
  }

  template <class Score>
  void set_score(const Score& score) {
    const auto kept = std::make_shared<Score>(score);
    admission_.use(*kept);
    score_ = kept;
  }

  /// Allocates what finding and admitting this many ids needs.
  Status reserve(const Layout& layout, std::int64_t ids, const Device& device) {
    if (!layout.has_keys()) return {};
    const auto nothing = [](auto /*memory*/) { return Status{}; };
    TBE_DETAIL_TRY(with_rows<std::int64_t>(ids, device, nothing));
    return with_scratch(layout, ids, device, nothing);
  }

  /// Returns `use(rows)`, with room for the rows of this many ids.
  template <class index_t, class Use>
  Status with_rows(std::int64_t ids, const Device& device, const Use& use) {
    TBE_DETAIL_TRY(check_count("indices", ids, limits::indices));
    return found_.use(device, [&](Buffer& buffer) -> Status {
      const std::size_t bytes = static_cast<std::size_t>(ids) * sizeof(index_t) + Arena::alignment;
      TBE_DETAIL_TRY(buffer.reserve(bytes, source_, "the rows of a batch's keys"));
      return use(Span(Arena(buffer.bytes()).take<index_t>(ids), ids));
    });
  }

  /// Returns `use(batch)`, with the rows that `resolve(rows)` writes in place of the batch's keys.
  template <class index_t, class Resolve, class Use>
  Status with_resolved(Batch<index_t> batch, const Device& device, const Resolve& resolve, const Use& use) {
    return with_rows<index_t>(size_of(batch.indices), device, [&](Span<index_t> rows) -> Status {
      TBE_DETAIL_TRY(resolve(rows));
      batch.indices = rows;
      return use(batch);
    });
  }

  /// Reports the faults of a batch, and reads no index.
  template <class Pooling, class emb_t, class index_t>
  static Status check(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Device& device) {
    FindKeysCall call{indexes_of(tables), {}, nullptr};
    TBE_DETAIL_TRY(source_of<Pooling, Device>(tables, batch, call.source));
    return call.source.lookup.bags.count == 0 ? Status{} : run_keys(device, call);
  }

  /// Returns `use(scratch)`, with enough for any job on this many ids.
  template <class Use>
  Status with_scratch(const Layout& layout, std::int64_t ids, const Device& device, const Use& use) {
    return scratch_.use(device, [&](Buffer& buffer) -> Status {
      TBE_DETAIL_TRY(buffer.reserve(ops::key_scratch_bytes(layout, ids), source_, "the scratch of keys"));
      return use(buffer.bytes());
    });
  }

  /// Returns `admit(admission)`, with the owner's score and pins. Only a prefetch is not `alone`.
  template <class Admit>
  Status admitting(const Device& device, bool alone, const Admit& admit) {
    return board_->with_pinned(queue_of(device), alone, [&](const Pinned& pinned) {
      Admission<Device> admission = admission_;
      admission.pinned = Span(pinned.rows);
      return admit(admission);
    });
  }

  /// Counts a batch as a step, and writes its rows.
  template <class Pooling, class emb_t, class index_t>
  TBE_DETAIL_OUT_OF_LINE Status admit(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Span<index_t> rows,
                                      KeyPurpose purpose, const Device& device) {
    return with_scratch(tables.layout(), size_of(rows), device, [&](Span<std::byte> scratch) {
      return admitting(device, purpose != KeyPurpose::prefetch, [&](const Admission<Device>& admission) {
        return admit_batch<Pooling>(tables, batch, rows, {purpose, scratch}, admission, device);
      });
    });
  }

  /// Returns `sum(batch)`, with numbers in place of the batch's keys, and then puts the keys in what that wrote.
  template <class Pooling, class emb_t, class index_t, class Sum>
  Status sum_by_key(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const SparseGradient& written,
                    const Device& device, const Sum& sum) {
    TBE_DETAIL_TRY(check_count("indices", size_of(batch.indices), limits::indices));
    return with_scratch(tables.layout(), size_of(batch.indices), device, [&](Span<std::byte> scratch) {
      const auto number = [&](Span<index_t> rows) {
        return ops::number_keys<Pooling>(tables, batch, rows, scratch, device);
      };
      TBE_DETAIL_TRY(with_resolved(batch, device, number, sum));
      return ops::name_keys(tables, written, scratch, device);
    });
  }

  /// Returns `use(published)`, once that is up to date. It waits for the device.
  template <class Use>
  Status with_published(const KeyTable& index, int table, const Device& device, const Use& use) {
    const std::lock_guard<std::mutex> lock(publishing_);
    TBE_DETAIL_TRY(Span(published_)[table].look(index, device));
    return use(Span(published_)[table]);
  }

  /// Replaces a table's index. It allocates nothing.
  Status install(const KeyTable& index, int table, KeyImage&& image, bool tracks, const Device& device) {
    TBE_DETAIL_TRY(image.copy_to(index, device));
    board_->make_stale();
    if (tracks) published_[static_cast<std::size_t>(table)] = {std::move(image.keys), std::move(image.departed), -1};
    return {};
  }

 private:
  MemorySource source_;
  Buffer indexes_;
  Buffer counts_;
  ScratchPool<Buffer, Device> found_;
  ScratchPool<Buffer, Device> scratch_;
  std::shared_ptr<PinBoard> board_ = std::make_shared<PinBoard>();
  Admission<Device> admission_;
  std::shared_ptr<const void> score_;
  std::mutex publishing_;
  std::vector<PublishedKeys> published_;
};

/// A stored table's index, as kernels see it.
inline KeyTable index_of(const Table& table, const StoredTable& stored) {
  KeyTable index = key_table_in(table, stored.index);
  index.report = stored.key_counts;
  return index;
}

/// How files read and replace the index of an owner's keyed table. The calls wait for the owner's device.
struct KeyAccess {
  template <class Owner>
  static Status read(const Owner& bags, int table, KeySnapshot& snapshot, const typename Owner::device_type& device) {
    const typename Owner::TableOwner& owner = bags;
    const StoredTable& stored = owner.store_.table(table);
    const KeyTable index = index_of(owner.layout().table(table), stored);
    TBE_DETAIL_TRY(read_snapshot(index, device, snapshot));
    if (!stored.beside.changed_bits) return {};
    return owner.shared_->keys.with_published(index, table, device, [&](const PublishedKeys& published) {
      snapshot.departed = published.departed;
      return Status{};
    });
  }

  /// Takes an image that was built for this table. Only a failure of the device can stop it.
  template <class Owner>
  static Status install(Owner& bags, int table, KeyImage&& image, const typename Owner::device_type& device) {
    typename Owner::TableOwner& owner = bags;
    const StoredTable& stored = owner.store_.table(table);
    return owner.shared_->keys.install(index_of(owner.layout().table(table), stored), table, std::move(image),
                                       stored.beside.changed_bits, device);
  }
};

}  // namespace detail
TBE_NAMESPACE_END
