// Finding where in some files each row of an owner's table is.
#pragma once

#include "format.hpp"
#include "owner_view.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Some rows of a table in a file.
struct Shard {
  const SavedFile* file;
  const SavedTable* table;
  Range rows;  // Among those of the whole table. In a keyed table they are hashes.
};

inline std::string rows_text(Range rows) { return text("rows ", rows.begin, " to ", rows.end - 1); }

/// A smaller table is more often a mistake than a shard, unless it says that it is one.
inline FileStatus check_total_rows(const std::string& path, const LiveTable& table, std::int64_t total_rows,
                                   const std::string& advice = "") {
  if (table.is_whole ? table.rows == total_rows : table.first_row <= total_rows - table.rows) return {};
  return bad_file(path, table.label(), " has ", table.rows, " rows",
                  table.first_row != 0 ? text(" from row ", table.first_row) : "", ", but ", total_rows, " were saved",
                  table.is_whole && table.rows < total_rows ? "; to load only the first, set its Table::id" : "",
                  advice);
}

inline FileStatus too_many_keys(const std::string& path, const SavedTable& table, std::int64_t keys) {
  return bad_file(path, table.label(), " has a capacity of ", table.rows, " keys, but ", keys, " were saved");
}

/// The saved shards of one table, indexed so that finding those of a range costs only as much as there are of them.
class ShardIndex {
 public:
  using Form = std::pair<int, bool>;  // A width, and whether there are keys.

  void add(const Shard& shard) { shards_.push_back(shard); }

  /// Comes after the last `add`.
  void sort() {
    std::stable_sort(shards_.begin(), shards_.end(),
                     [](const Shard& a, const Shard& b) { return a.rows.begin < b.rows.begin; });
    for (const Shard& shard : shards_) {
      reach_.push_back(max(reach_.empty() ? 0 : reach_.back(), shard.rows.end));
      total_rows_ = max(total_rows_, shard.table->total_rows);
      of_each_form_.emplace(form_of(*shard.table), &shard);
    }
  }

  const Shard& first() const { return shards_[0]; }
  std::int64_t total_rows() const { return total_rows_; }

  /// Any one whose rows have another form, or null.
  const Shard* unlike(Form wanted) const {
    for (const auto& [form, shard] : of_each_form_)
      if (form != wanted) return shard;
    return nullptr;
  }

  /// In order, and cut to `wanted`.
  std::vector<Shard> within(Range wanted) const {
    std::vector<Shard> found;
    auto shard = shards_.begin() + (std::upper_bound(reach_.begin(), reach_.end(), wanted.begin) - reach_.begin());
    for (; shard != shards_.end() && shard->rows.begin < wanted.end; ++shard) {
      const Range both{max(shard->rows.begin, wanted.begin), min(shard->rows.end, wanted.end)};
      if (both.size() > 0) found.push_back({shard->file, shard->table, both});
    }
    return found;
  }

 private:
  static Form form_of(const SavedTable& table) { return {table.dim, table.keys.has_value()}; }

  std::vector<Shard> shards_;
  std::vector<std::int64_t> reach_;  // For each shard, the furthest end up to it.
  std::map<Form, const Shard*> of_each_form_;
  std::int64_t total_rows_ = 0;
};

/// The tables of some files.
class Catalog {
 public:
  enum class Purpose { delta, whole_load, partial_load };

  TBE_DETAIL_COLD Catalog(Span<const SavedFile> files, const OwnerView& owner, Purpose purpose)
      : paths_(files[0].path() + (files.size() > 1 ? text(" and ", files.size() - 1, " more") : "")),
        purpose_(purpose) {
    note_shared_names(owner.tables);
    for (const SavedFile& file : files) note_shared_names(file.manifest.tables);
    for (const SavedFile& file : files) {
      for (const SavedTable& table : file.manifest.tables) {
        tables_[key_of(table)].add({&file, &table, table.share()});
        names_.emplace(table.id, table.name);
      }
    }
    for (auto& [key, shards] : tables_) shards.sort();
  }

  /// The shards, in order, that hold the rows of `table`. No row is in two, and only a partial load may leave one out.
  /// A table without rows gets one shard at most.
  TBE_DETAIL_COLD FileStatus find(const LiveTable& table, std::vector<Shard>& shards) const {
    shards.clear();
    const auto found = tables_.find(key_of(table));
    if (found == tables_.end()) return table.rows == 0 || is_partial() ? FileStatus() : not_saved(table);
    const ShardIndex& saved = found->second;
    const int dim = is_partial() ? min(table.dim, saved.first().table->dim) : table.dim;
    if (const Shard* other = saved.unlike({dim, table.keys.has_value()}); other != nullptr) {
      if (other->table->dim == dim)
        return bad_file(other->file->path(), table.label(),
                        table.keys ? " has keys, but was saved without" : " was saved with keys, but has none");
      return bad_file(other->file->path(), table.label(), " has dim ", table.dim, ", but was saved with ",
                      other->table->dim, other->table->dim < dim ? advice("loads the columns that both have") : "");
    }
    if (table.keys) return check_all_keys(table, shards = saved.within(table.share()));
    if (table.rows == 0) {
      shards.push_back({saved.first().file, saved.first().table, {}});
      return {};
    }
    shards = saved.within(table.range());
    TBE_DETAIL_TRY(check_apart(table, shards));
    if (is_partial()) {
      shards = without_moved_padding(table, shards);
      return {};
    }
    const bool saved_as_it_is =
        shards.size() == 1 && shards[0].table->first_row == table.first_row && shards[0].table->rows == table.rows;
    if (!saved_as_it_is)
      TBE_DETAIL_TRY(check_total_rows(paths_, table, saved.total_rows(), advice("loads the rows that both have")));
    return check_cover(table, shards);
  }

 private:
  using Key = std::pair<std::string, std::int64_t>;
  static constexpr std::int64_t any_id = -1;

  bool is_partial() const { return purpose_ == Purpose::partial_load; }

  std::string advice(const char* effect) const {
    return purpose_ == Purpose::whole_load ? text("; LoadOptions::partial ", effect) : "";
  }

  /// A name that two tables of one layout have does not say which is meant.
  template <class Tables>
  void note_shared_names(const Tables& tables) {
    std::map<std::string, std::int64_t> ids;
    for (const SavedTable& table : tables)
      if (ids.emplace(table.name, table.id).first->second != table.id) shared_names_.insert(table.name);
  }

  Key key_of(const SavedTable& table) const {
    return {table.name, is_partial() && shared_names_.count(table.name) == 0 ? any_id : table.id};
  }

  FileStatus not_saved(const LiveTable& table) const {
    const auto same_id = names_.find(table.id);
    const auto same_name = tables_.lower_bound({table.name, any_id});
    const bool has_moved = same_name != tables_.end() && same_name->first.first == table.name;
    return bad_file(paths_, table.label(), " was not saved",
                    same_id != names_.end() ? text("; the table with that id is ", quote(same_id->second)) : "",
                    advice(has_moved ? "finds a table by its name alone" : "leaves such a table as it is"),
                    same_id != names_.end() && !has_moved && purpose_ != Purpose::delta
                        ? ", and LoadOptions::renamed gives a saved table another name"
                        : "");
  }

  static FileStatus check_apart(const LiveTable& table, const std::vector<Shard>& shards) {
    const Shard* previous = nullptr;
    for (const Shard& shard : shards) {
      if (previous != nullptr && shard.rows.begin < previous->rows.end)
        return bad_file(shard.file->path(), "row ", shard.rows.begin, " of ", table.label(), " is also in ",
                        previous->file->path());
      previous = &shard;
    }
    return {};
  }

  /// Even a partial load needs them all, since it replaces the table's index.
  FileStatus check_all_keys(const LiveTable& table, const std::vector<Shard>& shards) const {
    std::int64_t next = table.share().begin;
    for (const Shard& shard : shards) {
      if (shard.rows.begin > next) break;
      if (shard.rows.begin < next)
        return bad_file(shard.file->path(), "it has the keys of rank ", shard.table->keys->rank, " of ", table.label(),
                        ", and so does ", (&shard - 1)->file->path());
      next = shard.rows.end;
    }
    if (next == table.share().end) return {};
    const std::int64_t ranks = tables_.at(key_of(table)).first().table->keys->ranks;
    return bad_file(paths_, table.label(), " was saved by ", ranks, " ranks, and the keys of rank ", next * ranks >> 32,
                    " are missing");
  }

  FileStatus check_cover(const LiveTable& table, const std::vector<Shard>& shards) const {
    Range missing = table.range();
    for (const Shard& shard : shards) {
      if (shard.rows.begin > missing.begin) {
        missing.end = shard.rows.begin;
        break;
      }
      if (padding_in(shard.rows, table) != padding_in(shard.rows, *shard.table))
        return bad_file(shard.file->path(), table.label(), " was saved with another padding row",
                        advice("leaves both those rows as they are"));
      missing.begin = shard.rows.end;
    }
    if (missing.size() == 0) return {};
    return bad_file(paths_, rows_text(missing), " of ", table.label(), " are missing",
                    advice("leaves them as they are"));
  }

  /// A row that is padding on one side only has no values there, so it is not a row that both have.
  static std::vector<Shard> without_moved_padding(const LiveTable& table, const std::vector<Shard>& shards) {
    std::vector<Shard> pieces;
    for (Shard rest : shards) {
      const std::int64_t ours = padding_in(rest.rows, table);
      const std::int64_t saved = padding_in(rest.rows, *rest.table);
      for (const std::int64_t row : {min(ours, saved), max(ours, saved)}) {
        if (ours == saved || row == no_row) continue;
        if (row > rest.rows.begin) pieces.push_back({rest.file, rest.table, {rest.rows.begin, row}});
        rest.rows.begin = row + 1;
      }
      if (rest.rows.size() > 0) pieces.push_back(rest);
    }
    return pieces;
  }

  static std::int64_t padding_in(Range rows, const Table& table) {
    const std::int64_t row = table.first_row + table.padding_row;
    return table.padding_row != no_row && row >= rows.begin && row < rows.end ? row : no_row;
  }

  std::string paths_;
  Purpose purpose_;
  std::set<std::string> shared_names_;
  std::map<Key, ShardIndex> tables_;
  std::map<std::int64_t, std::string> names_;  // Of the first table with each id.
};

/// Refuses rows that `owner` could not take as they are.
inline FileStatus check_same_encoding(const OwnerView& owner, const LiveTable& table, const Shard& shard,
                                      const char* advice = "; LoadOptions::weights_only converts the weights") {
  if (shard.table->format != table.format)
    return bad_file(shard.file->path(), table.label(), " is ", name_of(table.format), ", but was saved as ",
                    name_of(shard.table->format), advice);
  const Fp8Format ours = owner.manifest.fp8;
  const Fp8Format saved = shard.file->manifest.fp8;
  if (table.format != RowFormat::fp8 ||
      (ours.exponent_bits == saved.exponent_bits && ours.exponent_bias == saved.exponent_bias))
    return {};
  return bad_file(shard.file->path(), table.label(), " was saved in another fp8, with ", saved.exponent_bits,
                  " exponent bits and bias ", saved.exponent_bias, advice);
}

TBE_DETAIL_IO_NAMESPACE_END
