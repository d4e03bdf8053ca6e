// Loading checkpoints into an owner: every check first, and then the copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../options.hpp"
#include "poolings.hpp"
#include "table_loader.hpp"
#include "versions.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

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
  const auto differs = [&](const std::string& what, const auto& now, const auto& then) {
    return bad_file(shard.file->path(), "in ", table.label(), ", ", what, " is ", now, ", but it was saved with ",
                    then);
  };
  if (!ours.tag.empty() && !saved.tag.empty() && ours.tag != saved.tag)
    return differs("the optimizer", ours.tag, saved.tag);
  if (ours.slots != saved.slots) return differs("the optimizer's state", state_text(ours), state_text(saved));
  if (options.allow_other_settings) return {};
  for (const auto& [name, value] : ours.settings) {
    const auto found = saved.settings.find(name);
    if (found == saved.settings.end() || found->second == value) continue;
    return differs("the optimizer's " + name, value, found->second);
  }
  return {};
}

class Loader {
 public:
  /// A load leaves the version and the step record that `owner` is to have in that view.
  Loader(OwnerView& owner, const LoadOptions& options) : owner_(owner), options_(options) {}

  TBE_DETAIL_COLD FileStatus load(const PathList& paths, const WriteRows& write_rows) {
    TBE_DETAIL_TRY(open(paths));
    const bool by_value = options_.weights_only || files_[0].manifest.kind != owner_.manifest.kind;
    TBE_DETAIL_TRY(find_rows());
    if (!options_.weights_only) {
      TBE_DETAIL_TRY(check_one_moment());
      if (owner_.manifest.kind == FileKind::training) TBE_DETAIL_TRY(take_step_record());
      TBE_DETAIL_TRY(take_poolings());
      take_version();
    }
    for (const TableLoader& table : tables_) TBE_DETAIL_TRY(by_value ? table.check_values() : table.check_bits());
    for (const TableLoader& table : tables_)
      TBE_DETAIL_TRY(by_value ? table.load_values(write_rows) : table.load_bits());
    return {};
  }

 private:
  FileStatus open(const PathList& paths) {
    if (paths.empty()) return invalid("there are no files to load");
    for (const std::string& path : paths) {
      TBE_DETAIL_TRY(files_.emplace_back().open(path));
      const FileKind kind = files_.back().manifest.kind;
      if (kind == FileKind::delta) return bad_file(path, "it is a delta, which load_delta applies");
      if (kind != files_[0].manifest.kind)
        return bad_file(path, "only one of it and ", files_[0].path(), " holds quantized tables");
      if (kind == FileKind::quantized && owner_.manifest.kind == FileKind::training && !options_.weights_only)
        return bad_file(path, "it holds quantized tables, from which training can take only the weights");
    }
    return {};
  }

  FileStatus find_rows() {
    const Catalog catalog(files_);
    tables_.reserve(owner_.tables.size());
    for (const LiveTable& table : owner_.tables) {
      std::vector<Shard> shards;
      TBE_DETAIL_TRY(catalog.find(table, shards));
      for (const Shard& shard : shards) used_.insert(shard.file);
      TBE_DETAIL_TRY(tables_.emplace_back(owner_, static_cast<int>(tables_.size())).choose(std::move(shards)));
    }
    if (used_.empty()) used_.insert(files_.data());
    return {};
  }

  /// Over unused files too, or each process would resume from its own step after a save that only some finished.
  FileStatus check_one_moment() const {
    const SavedFile& first = **used_.begin();
    for (const SavedFile& file : files_) {
      const Manifest& ours = file.manifest;
      const Manifest& theirs = first.manifest;
      if (ours.tables.empty() || theirs.tables.empty()) continue;
      if (ours.record.step != theirs.record.step) {
        return bad_file(file.path(), "it is from step ", ours.record.step, ", but ", first.path(), " is from step ",
                        theirs.record.step);
      }
      if (ours.kind == FileKind::quantized && used_.count(&file) != 0 && ours.version != theirs.version) {
        return bad_file(file.path(), "it is at ", version_text(ours.version), ", but ", first.path(), " is at ",
                        version_text(theirs.version));
      }
    }
    return {};
  }

  FileStatus take_step_record() {
    const SavedFile& first = **used_.begin();
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      for (const Shard& shard : tables_[table].shards())
        TBE_DETAIL_TRY(check_optimizer_matches(owner_.tables[table], shard, options_));
    }
    const Json record = json_of(first.manifest.record);
    for (const SavedFile* file : used_) {
      const Json other = json_of(file->manifest.record);
      for (auto member = record.begin(); member != record.end(); ++member) {
        if (dump_json(other[member.key()]) != dump_json(*member))
          return bad_file(file->path(), "its ", member.key(), " is not that of ", first.path());
      }
    }
    TableStep* const on_device = owner_.manifest.record.tables;
    owner_.manifest.record = first.manifest.record;
    owner_.manifest.record.tables = on_device;
    for (std::size_t table = 0; table < tables_.size(); ++table)
      TBE_DETAIL_TRY(take_table_step(tables_[table].shards(), owner_.tables[table]));
    return {};
  }

  static FileStatus take_table_step(const std::vector<Shard>& shards, LiveTable& table) {
    if (!shards.empty()) table.step = shards[0].table->step;
    for (const Shard& shard : shards) {
      if (shard.table->step.rate_factor == table.step.rate_factor && shard.table->step.frozen == table.step.frozen)
        continue;
      return bad_file(shard.file->path(), table.label(), " has another rate factor or frozen flag in ",
                      shards[0].file->path());
    }
    return {};
  }

  FileStatus take_poolings() {
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const std::vector<Shard>& shards = tables_[table].shards();
      if (!shards.empty()) TBE_DETAIL_TRY(match_poolings(owner_, owner_.tables[table], shards[0], options_));
    }
    return {};
  }

  void take_version() {
    std::set<std::uint64_t> versions;
    for (const SavedFile* file : used_) versions.insert(file->manifest.version);
    owner_.manifest.version = merged_version(versions);
  }

  OwnerView& owner_;
  LoadOptions options_;
  std::vector<SavedFile> files_;
  std::set<const SavedFile*> used_;
  std::vector<TableLoader> tables_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
