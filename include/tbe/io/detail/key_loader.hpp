// From the saved shards of a keyed table to its new index, and to the rows that have to be copied.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "key_tensors.hpp"
#include "transfers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

class KeyLoader {
 public:
  /// With `by_value` only the keys and their scores are taken, and the keys that the table had count as erased.
  KeyLoader(const OwnerView& owner, int place, bool by_value)
      : owner_(owner), place_(place), table_(Span(owner.tables)[place]), by_value_(by_value) {}

  /// Builds the index on the host, and adds its copy to `transfers`.
  TBE_DETAIL_COLD FileStatus load(const std::vector<Shard>& shards, std::vector<RowCopy>& copies,
                                  Transfers& transfers) {
    for (const Shard& shard : shards) joined_.clock = max(joined_.clock, shard.table->index.clock);
    for (const Shard& shard : shards) {
      KeySnapshot saved;
      TBE_DETAIL_TRY(read_snapshot(*shard.file, *shard.table, saved));
      // Only the very same rows, free ones too, give the same evictions from here on.
      if (!by_value_ && shards.size() == 1 && table_.holds_share_of(*shard.table) &&
          size_of(saved.keys) <= table_.rows) {
        joined_ = std::move(saved);
        if (!joined_.keys.empty()) copies.push_back({&shard, 0, 0, size_of(joined_.keys)});
      } else {
        take_keys(shard, saved, copies);
        if (!by_value_) take_the_rest(*shard.table, saved);
      }
    }
    const std::string& path = shards[0].file->path();
    if (size_of(joined_.keys) > table_.rows) return too_many_keys(path, table_, size_of(joined_.keys));
    if (by_value_ && owner_.manifest.tracks_changes) TBE_DETAIL_TRY(erase_own_keys());
    std::function<Status()> install;
    const Status built = owner_.build_keys(place_, joined_, install);
    if (!built.ok()) return built.code() == Code::out_of_memory ? FileStatus(built) : bad_file(path, built.message());
    transfers.add_step(std::move(install));
    return {};
  }

 private:
  void take_keys(const Shard& shard, const KeySnapshot& saved, std::vector<RowCopy>& copies) {
    // Shards may have counted different numbers of steps, and each key keeps its age.
    const auto later = static_cast<std::uint32_t>(joined_.clock - saved.clock);
    for (std::size_t row = 0; row < saved.keys.size(); ++row) {
      if (saved.keys[row] == no_row || !table_.takes_key(*shard.table, saved.keys[row])) continue;
      add_row(copies, {&shard, static_cast<std::int64_t>(row), size_of(joined_.keys), 1});
      joined_.keys.push_back(saved.keys[row]);
      joined_.seen.push_back(saved.seen[row] + later);
      joined_.uses.push_back(saved.uses[row]);
    }
  }

  void take_the_rest(const SavedTable& from, const KeySnapshot& saved) {
    for (std::size_t entry = 0; entry < saved.pending_keys.size(); ++entry) {
      if (!table_.takes_key(from, saved.pending_keys[entry])) continue;
      joined_.pending_keys.push_back(saved.pending_keys[entry]);
      joined_.pending_steps.push_back(saved.pending_steps[entry]);
    }
    for (const std::int64_t key : saved.departed) {
      if (table_.takes_key(from, key)) joined_.departed.push_back(key);
    }
    for (std::size_t slot = 0; slot < saved.evicted_peaks.size(); ++slot)
      joined_.evicted_peaks[slot] = max(joined_.evicted_peaks[slot], saved.evicted_peaks[slot]);
    // Of the shards that share a saved one, the first takes its counts, so that their totals hold.
    if (from.share().begin < table_.share().begin) return;
    constexpr std::int64_t most = Field::largest_count;
    joined_.counts.evicted = min(joined_.counts.evicted + saved.counts.evicted, most);
    joined_.counts.refused = min(joined_.counts.refused + saved.counts.refused, most);
    joined_.counts.forgotten = min(joined_.counts.forgotten + saved.counts.forgotten, most);
  }

  Status erase_own_keys() {
    KeySnapshot own;
    TBE_DETAIL_TRY(owner_.read_keys(place_, own));
    joined_.departed = std::move(own.departed);
    joined_.departed.insert(joined_.departed.end(), own.keys.begin(), own.keys.end());
    return {};
  }

  const OwnerView& owner_;
  int place_;
  const LiveTable& table_;
  bool by_value_;
  KeySnapshot joined_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
