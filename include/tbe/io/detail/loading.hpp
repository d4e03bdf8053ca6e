// Loading checkpoints into an owner: every check first, and then the copies.
#pragma once

#include "extras.hpp"
#include "resuming.hpp"
#include "table_loader.hpp"
#include "versions.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Lists the rows of `table` that are in none of the ranges `taken`.
inline void list_gaps(const SavedTable& table, int place, std::vector<Range> taken, std::vector<TableRows>& gaps) {
  // A keyed table is loaded whole, or not at all.
  if (table.keys && !taken.empty()) return;
  std::sort(taken.begin(), taken.end(), [](Range a, Range b) { return a.begin < b.begin; });
  taken.push_back({table.range().end, table.range().end});
  std::int64_t next = table.first_row;
  for (const Range rows : taken) {
    if (rows.begin > next) gaps.push_back({table.name, place, next, rows.begin - next});
    next = max(next, rows.end);
  }
}

/// `shards` has those of each of the owner's tables.
TBE_DETAIL_COLD inline LoadReport left_out(const OwnerView& owner, Span<const SavedFile> files,
                                           const std::vector<std::vector<Shard>>& shards) {
  LoadReport report;
  std::map<const SavedTable*, std::vector<Range>> taken_from;
  for (int place = 0; place < size_of(owner.tables); ++place) {
    std::vector<Range> filled;
    for (const Shard& shard : Span(shards)[place]) {
      filled.push_back(shard.rows);
      taken_from[shard.table].push_back(shard.rows);
    }
    list_gaps(Span(owner.tables)[place], place, filled, report.left_alone);
  }
  for (const SavedFile& file : files)
    for (const SavedTable& table : file.manifest.tables) list_gaps(table, -1, taken_from[&table], report.unused);
  return report;
}

class Loader {
 public:
  /// A load leaves the history and the step record that `owner` is to have in that view.
  Loader(OwnerView& owner, LoadOptions options) : owner_(owner), options_(std::move(options)) {}

  TBE_DETAIL_COLD FileStatus load(const PathList& paths, LoadReport& report) {
    TBE_DETAIL_TRY(open(paths));
    const bool by_value = options_.weights_only || files_[0].manifest.kind != owner_.manifest.kind;
    TBE_DETAIL_TRY(rename());
    TBE_DETAIL_TRY(find_shards());
    TBE_DETAIL_TRY(check_one_moment());
    if (!options_.weights_only) {
      if (owner_.manifest.kind == FileKind::training)
        TBE_DETAIL_TRY(Resumer(owner_, shards_).take_record(used_, options_));
      TBE_DETAIL_TRY(take_poolings());
      take_history();
    }
    report = left_out(owner_, files_, shards_);
    owner_.drops_keys = options_.partial;
    std::vector<TableLoader> tables;
    tables.reserve(shards_.size());
    Transfers transfers(owner_.copy);
    for (int place = 0; place < size_of(shards_); ++place) {
      LiveTable& table = Span<LiveTable>{owner_.tables}[place];
      TBE_DETAIL_TRY(tables.emplace_back(owner_, place).add(Span(shards_)[place], by_value, transfers));
      if (!options_.weights_only && !owner_.manifest.tracks_changes)
        TBE_DETAIL_TRY(tables.back().find_ahead(table.ahead));
      table.dropped_keys = tables.back().dropped_keys();
      if (table.dropped_keys != 0) report.unused.push_back({table.name, -1, table.rows, table.dropped_keys});
    }
    TBE_DETAIL_TRY(ExtrasLoader(files_, transfers).add(options_));
    if (!options_.weights_only && owner_.manifest.kind == FileKind::training) add_step_record(transfers);
    TBE_DETAIL_TRY(add_adopted_poolings(owner_, transfers));
    return transfers.run([&]() -> Status {
      for (int place = 0; place < size_of(shards_); ++place) {
        const bool replaces_keys = Span(owner_.tables)[place].keys && !Span(shards_)[place].empty();
        if (!by_value || replaces_keys) TBE_DETAIL_TRY(owner_.expect_load(place, !by_value));
      }
      owner_.leave_version();
      return {};
    });
  }

 private:
  FileStatus open(const PathList& paths) {
    if (paths.empty()) return invalid("there are no files to load");
    const Reading reading{options_.checksums};
    files_.reserve(paths.size());
    for (const std::string& path : paths) {
      TBE_DETAIL_TRY(files_.emplace_back().open(path, reading));
      const FileKind kind = files_.back().manifest.kind;
      if (kind == FileKind::delta) return bad_file(path, "it is a delta, which load_delta applies");
      if (kind != files_[0].manifest.kind)
        return bad_file(path, "only one of it and ", files_[0].path(), " holds quantized tables");
      if (kind == FileKind::quantized && owner_.manifest.kind == FileKind::training && !options_.weights_only)
        return bad_file(path, "it holds quantized tables, from which training can take only the weights, with ",
                        "LoadOptions::weights_only");
    }
    return {};
  }

  /// Files that already have a table's new name are taken too, so that a program can resume with the same options.
  FileStatus rename() {
    if (options_.renamed.empty()) return {};
    std::map<std::string, std::string> saved_as;
    for (SavedFile& file : files_) {
      for (SavedTable& table : file.manifest.tables) {
        const std::string before = table.name;
        if (const auto found = options_.renamed.find(before); found != options_.renamed.end())
          table.name = found->second;
        if (const std::string& other = saved_as.emplace(table.name, before).first->second; other != before)
          return bad_file(file.path(), "both ", quote(other), " and ", quote(before), " would be ", quote(table.name));
      }
    }
    for (const auto& [before, now] : options_.renamed)
      if (saved_as.count(now) == 0) return bad_file(files_[0].path(), "it has no table ", quote(before), " to rename");
    return {};
  }

  FileStatus find_shards() {
    const Catalog catalog(files_, owner_,
                          options_.partial ? Catalog::Purpose::partial_load : Catalog::Purpose::whole_load);
    std::set<const SavedFile*> used;
    for (const LiveTable& table : owner_.tables) {
      TBE_DETAIL_TRY(catalog.find(table, shards_.emplace_back()));
      for (const Shard& shard : shards_.back()) used.insert(shard.file);
    }
    if (used.empty()) used.insert(files_.data());
    used_.assign(used.begin(), used.end());
    return {};
  }

  FileStatus check_one_moment() const {
    if (files_[0].manifest.kind == FileKind::training) {
      // Over unused files too, or each process would resume from its own step after a save that only some finished.
      std::vector<const SavedFile*> all{used_[0]};
      for (const SavedFile& file : files_) all.push_back(&file);
      return check_one_step(all);
    }
    for (const SavedFile* file : used_) {
      if (file->manifest.version == used_[0]->manifest.version) continue;
      return bad_file(file->path(), "it is at ", version_text(file->manifest.version), ", but ", used_[0]->path(),
                      " is at ", version_text(used_[0]->manifest.version));
    }
    return check_one_step(used_);
  }

  static FileStatus check_one_step(const std::vector<const SavedFile*>& files) {
    const SavedFile* first = nullptr;
    for (const SavedFile* file : files) {
      const std::int64_t step = file->manifest.history().step;
      if (file->manifest.tables.empty() || step == History::unknown_step) continue;
      if (first == nullptr) first = file;
      if (step == first->manifest.history().step) continue;
      return bad_file(file->path(), "it is from step ", step, ", but ", first->path(), " is from step ",
                      first->manifest.history().step);
    }
    return {};
  }

  FileStatus take_poolings() {
    for (std::size_t table = 0; table < shards_.size(); ++table)
      if (!shards_[table].empty())
        TBE_DETAIL_TRY(match_poolings(owner_, owner_.tables[table], shards_[table][0], options_));
    return {};
  }

  void add_step_record(Transfers& transfers) const {
    std::vector<TableStep> steps(owner_.tables.size());
    for (std::size_t table = 0; table < steps.size(); ++table) steps[table] = owner_.tables[table].step;
    transfers.add_host(owner_.manifest.record.tables, std::move(steps));
    transfers.add_host(owner_.step_record, std::vector{owner_.manifest.record});
  }

  void take_history() {
    std::vector<History> histories;
    for (const SavedFile* file : used_) histories.push_back(file->manifest.history());
    owner_.manifest.set_history(merged_history(histories));
    owner_.manifest.unsent_until = 0;
    owner_.manifest.lists_lag = false;
    for (const SavedFile* file : used_) {
      owner_.manifest.unsent_until = max(owner_.manifest.unsent_until, file->manifest.unsent_until);
      owner_.manifest.lists_lag |= file->manifest.lists_lag;
    }
  }

  OwnerView& owner_;
  LoadOptions options_;
  std::vector<SavedFile> files_;
  std::vector<const SavedFile*> used_;      // Those that supply rows, or else the first.
  std::vector<std::vector<Shard>> shards_;  // For each of the owner's tables.
};

TBE_DETAIL_IO_NAMESPACE_END
