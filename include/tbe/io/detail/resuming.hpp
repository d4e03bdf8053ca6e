// What a load takes beside rows: the step record, the optimizers' settings and the features' poolings.
#pragma once

#include "../../table_owner.hpp"
#include "transfers.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline std::string state_text(const SavedOptimizer& optimizer) {
  std::string slots;
  for (const SavedSlot& slot : optimizer.slots)
    slots += text(slots.empty() ? "" : ", ", quote(slot.name), slot.per_weight ? " per weight" : " per row");
  return text("(", slots, ")");
}

/// A tag or a setting that only one side has is not compared, so that an optimizer can gain them.
TBE_DETAIL_COLD inline FileStatus check_optimizer_matches(const LiveTable& table, const Shard& shard,
                                                          const LoadOptions& options) {
  const SavedOptimizer& ours = table.optimizer;
  const SavedOptimizer& saved = shard.table->optimizer;
  const auto differs = [&](const std::string& what, const auto& now, const auto& then, const char* advice) {
    return bad_file(shard.file->path(), "in ", table.label(), ", ", what, " is ", now, ", but it was saved with ", then,
                    "; LoadOptions::", advice);
  };
  const char* const without_state = "weights_only loads the weights alone";
  if (!ours.tag.empty() && !saved.tag.empty() && ours.tag != saved.tag)
    return differs("the optimizer", ours.tag, saved.tag, without_state);
  if (ours.slots != saved.slots)
    return differs("the optimizer's state", state_text(ours), state_text(saved), without_state);
  if (options.allow_other_settings) return {};
  for (const auto& [name, value] : ours.settings) {
    const auto found = saved.settings.find(name);
    if (found == saved.settings.end() || found->second == value) continue;
    return differs("the optimizer's " + name, value, found->second, "allow_other_settings allows that");
  }
  return {};
}

/// The rate factor that gives a saved table, under the rate `lr`, the rate that it had. Where some float gives that
/// very product, it is that one.
inline float factor_under(float lr, const Shard& shard) {
  const float saved_lr = shard.file->manifest.record.lr;
  const float saved_factor = shard.table->step.rate_factor;
  if (lr == saved_lr || lr == 0) return saved_factor;
  const float rate = saved_lr * saved_factor;
  const float factor = rate / lr;
  for (const float near : {factor, std::nextafter(factor, 0.0F), std::nextafter(factor, 2 * factor)})
    if (lr * near == rate) return near;
  return factor;
}

/// Puts the saved step record in an OwnerView.
class Resumer {
 public:
  /// `shards` has those of each of the owner's tables.
  Resumer(OwnerView& owner, const std::vector<std::vector<Shard>>& shards) : owner_(owner), shards_(shards) {}

  /// `used` are the files that supply rows, of which there is at least one.
  TBE_DETAIL_COLD FileStatus take_record(const std::vector<const SavedFile*>& used, const LoadOptions& options) {
    for (std::size_t table = 0; table < shards_.size(); ++table)
      for (const Shard& shard : shards_[table])
        TBE_DETAIL_TRY(check_optimizer_matches(owner_.tables[table], shard, options));
    const bool has_keys = std::any_of(owner_.tables.begin(), owner_.tables.end(),
                                      [](const LiveTable& table) { return table.keys.has_value(); });
    StepRecord record = used[0]->manifest.record;
    for (const SavedFile* file : used) {
      TBE_DETAIL_TRY(check_same_record(*file, *used[0]));
      if (file->manifest.has_own_score && !owner_.manifest.has_own_score && has_keys && !options.allow_other_settings)
        return bad_file(file->path(),
                        "it was trained with an eviction score of its own: call set_eviction_score first; "
                        "LoadOptions::allow_other_settings would go on without");
      record.skipped_rows = max(record.skipped_rows, file->manifest.record.skipped_rows);
      record.max_counter = max(record.max_counter, file->manifest.record.max_counter);
    }
    if (owner_.has_own_rates) record.lr = rate_of_first_table(record.lr);
    record.tables = owner_.manifest.record.tables;
    owner_.manifest.record = record;
    for (std::size_t table = 0; table < shards_.size(); ++table)
      TBE_DETAIL_TRY(take_table_step(shards_[table], owner_.tables[table]));
    return {};
  }

 private:
  FileStatus check_same_record(const SavedFile& file, const SavedFile& first) const {
    StepRecord record = file.manifest.record;
    // These two depend on a shard's own rows.
    record.skipped_rows = first.manifest.record.skipped_rows;
    record.max_counter = first.manifest.record.max_counter;
    // Under PerTable a file's rate is only that of its own first table.
    if (owner_.has_own_rates) record.lr = first.manifest.record.lr;
    const std::string member = first_difference(record, first.manifest.record);
    return member.empty() ? FileStatus() : bad_file(file.path(), "its ", member, " is not that of ", first.path());
  }

  /// Under PerTable the record's rate is that of table 0, which may have been another table when it was saved. A table
  /// that both sides have says how far a schedule has moved it.
  float rate_of_first_table(float saved_lr) const {
    for (std::size_t table = 0; table < shards_.size(); ++table) {
      if (shards_[table].empty()) continue;
      const Shard& shard = shards_[table][0];
      const Manifest& saved = shard.file->manifest;
      if (table == 0 && shard.table == saved.tables.data()) return saved.record.lr;
      const float lr = saved.record.lr * shard.table->step.rate_factor / owner_.tables[table].step.rate_factor;
      if (std::isnormal(lr)) return lr;
    }
    return saved_lr;
  }

  FileStatus take_table_step(const std::vector<Shard>& shards, LiveTable& table) const {
    const float lr = owner_.manifest.record.lr;
    if (!shards.empty() && shards[0].table->keys && !Access::contents(shards[0].table->keys->initial).is_chosen)
      table.saved_start = shards[0].table->keys->initial;
    if (shards.empty()) return {};
    const DecayRule own_rule = table.step.decay.rule;
    table.step = {factor_under(lr, shards[0]), shards[0].table->step.frozen, shards[0].table->step.decay};
    table.step.decay.rule = own_rule;
    const auto time_in = [&](const TableStep& saved) {
      return std::pair(saved.decay.unit, saved.decay.time_after(owner_.manifest.record.step));
    };
    for (const Shard& shard : shards) {
      const TableStep& saved = shard.table->step;
      if (factor_under(lr, shard) == table.step.rate_factor && saved.frozen == table.step.frozen &&
          time_in(saved) == time_in(table.step))
        continue;
      return bad_file(shard.file->path(), table.label(), " has another rate factor, frozen flag or decay in ",
                      shards[0].file->path());
    }
    return check_record(table.step);
  }

  OwnerView& owner_;
  const std::vector<std::vector<Shard>>& shards_;
};

/// Compares the features that read `table` with those that read it in the file, if they are as many. Those whose
/// pooling was never chosen are noted in `owner.adopted`.
TBE_DETAIL_COLD inline FileStatus match_poolings(OwnerView& owner, const LiveTable& table, const Shard& shard,
                                                 const LoadOptions& options) {
  if (shard.table->poolings.size() != table.poolings.size()) return {};
  for (std::size_t place = 0; place < table.poolings.size(); ++place) {
    const FeaturePooling& saved = shard.table->poolings[place];
    const FeaturePooling& ours = table.poolings[place];
    const bool listed = std::count(owner.policies.begin(), owner.policies.end(), saved.name) != 0;
    if (listed && !ours.chosen) {
      if (!(ours == saved)) owner.adopted.emplace_back(table.features[place], saved);
    } else if (pooling_text(ours) != pooling_text(saved) && !options.allow_other_settings) {
      return bad_file(shard.file->path(), "feature ", table.features[place], ", which reads ", table.label(),
                      ", is pooled by ", pooling_text(ours), ", but was saved with ", pooling_text(saved),
                      "; LoadOptions::allow_other_settings would keep it so");
    }
  }
  return {};
}

/// Lets a load give an owner the poolings that `match_poolings` notes. Only a PerFeature has any choice.
template <class index_t, class emb_t, class Pooling, class Device>
void describe_poolings([[maybe_unused]] TableOwner<index_t, emb_t, Pooling, Device>& owner,
                       [[maybe_unused]] const Device& device, [[maybe_unused]] OwnerView& view) {
  if constexpr (is_per_feature<Pooling>) {
    view.layout = owner.layout();
    view.set_poolings = [&](const Layout& layout) {
      return stages::change_poolings(Access::model(owner).tables(), layout, {0, layout.feature_count()}, device);
    };
  }
}

TBE_DETAIL_COLD inline Status add_adopted_poolings(const OwnerView& owner, Transfers& transfers) {
  if (owner.adopted.empty() || !owner.set_poolings) return {};
  std::vector<Feature> features = body_of(owner.layout).features;
  for (const auto& [feature, saved] : owner.adopted) (Span<Feature>{features}[feature].pooling = saved).chosen = true;
  const Layout layout = with_features(owner.layout, std::move(features));
  transfers.add_step([&owner, layout] { return owner.set_poolings(layout); });
  return layout.status();
}

TBE_DETAIL_IO_NAMESPACE_END
