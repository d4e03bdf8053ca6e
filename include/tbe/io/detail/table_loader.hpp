// What has to be copied from files into one table.
#pragma once

#include "keys.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// It changes nothing itself, and must outlast the Transfers that it adds to.
class TableLoader {
 public:
  TableLoader(const OwnerView& owner, int place) : owner_(owner), place_(place), table_(Span(owner.tables)[place]) {}

  /// With `by_value` it takes only the weights, from any format to the table's. Otherwise it takes all, bit for bit.
  TBE_DETAIL_COLD FileStatus add(std::vector<Shard> shards, bool by_value, Transfers& transfers) {
    shards_ = std::move(shards);
    KeyLoader keys(owner_, place_, by_value);
    TBE_DETAIL_TRY(table_.keys && !shards_.empty() ? keys.load(shards_, copies_, transfers)
                                                   : CopyFinder(table_, copies_).find(owner_, shards_));
    dropped_keys_ = keys.dropped_keys();
    free_rows_ = keys.free_rows();
    if (table_.keys && is_widened()) keys_ = keys.keys();
    return by_value ? add_values(transfers) : add_bits(transfers);
  }

  std::int64_t dropped_keys() const { return dropped_keys_; }

  /// After `add`: a bit for each id or keyed row that the files hold ahead of their version, or none at all.
  TBE_DETAIL_COLD FileStatus find_ahead(std::vector<std::uint8_t>& bits) const {
    bits.assign(static_cast<std::size_t>(divide_up<std::int64_t>(table_.rows, 8)), 0);
    std::vector<RowCopy> by_id;
    for (const Shard& shard : shards_) {
      const std::int64_t first = shard.rows.begin;
      if (!table_.keys)
        by_id.push_back({&shard, first - shard.table->first_row, first - table_.first_row, shard.rows.size()});
    }
    for (const Span<const RowCopy> copies : by_shard(table_.keys ? copies_ : by_id)) {
      const Shard& shard = *copies[0].shard;
      if (shard.table->is_ahead) {
        TBE_DETAIL_TRY(read_bits(shard.table->ahead_bits(), copies, bits));
      } else if (shard.file->manifest.tracks_changes && shard.file->accounts_for_rows()) {
        TBE_DETAIL_TRY(read_bits(shard.table->changed(), copies, bits));
      }
    }
    for (const std::int64_t row : free_rows_) set_bit(bits, row, false);
    if (!has_any_bit(bits)) bits = std::vector<std::uint8_t>();
    return {};
  }

 private:
  bool is_widened() const { return !shards_.empty() && shards_[0].table->dim != table_.dim; }

  /// What a keyed row held was another key's, so its new columns start as those of a new key.
  RowTransfer weights_of(Span<const RowCopy> copies, bool by_value) const {
    const Shard& shard = *copies[0].shard;
    const bool trains = owner_.manifest.kind == FileKind::training;
    RowTransfer rows{shard.file, shard.table->weights().name, copies, table_.weight_rows};
    Conversion conversion{shard.file->manifest.encoding(*shard.table), owner_.manifest.encoding(table_), trains};
    if (by_value) conversion.decay = SavedDecay::of(shard);
    if (by_value || is_widened()) rows.conversion = conversion;
    if (table_.keys) {
      rows.start = [this, trains](std::int64_t row, Span<float> values) {
        if (trains) start_key(Span(keys_)[row], values);
      };
    }
    return rows;
  }

  void start_key(std::int64_t key, Span<float> values) const {
    const bool is_chosen = Access::contents(table_.keys->initial).is_chosen;
    const Distribution& initial = !is_chosen && table_.saved_start ? *table_.saved_start : table_.keys->initial;
    TableInfo table{};
    table.id = table_.id;
    write_initial_values(values, Access::contents(initial), TableRandom(owner_.manifest.record.seed, 0, table).id(key));
  }

  RowTransfer state_of(Span<const RowCopy> copies, std::size_t slot) const {
    const Shard& shard = *copies[0].shard;
    const SavedSlot& form = table_.optimizer.slots[slot];
    RowTransfer rows{shard.file, shard.table->state(form).name, copies, table_.state_rows[slot]};
    if (form.per_weight)
      rows.conversion = Conversion{{RowFormat::fp32, shard.table->dim}, {RowFormat::fp32, table_.dim}, true};
    if (table_.keys) {
      rows.start = [first = table_.initial_state[slot]](std::int64_t /*row*/, Span<float> values) {
        std::fill(values.begin(), values.end(), first);
      };
    }
    return rows;
  }

  FileStatus add_values(Transfers& transfers) {
    for (const Span<const RowCopy> copies : by_shard(copies_)) transfers.add_rows(weights_of(copies, true));
    // The state of a keyed table's rows is that of other keys, and no new row owes any decay.
    if (!copies_.empty()) filled_ = {nullptr, 0, 0, copies_.back().to + copies_.back().count};
    for (int slot = 0; slot < size_of(table_.optimizer.slots); ++slot) {
      if (!table_.keys && slot != table_.step.decay.rule.slot) continue;
      transfers.add_rewrite(table_.keys ? Span<const RowCopy>(&filled_, 1) : copies_, Span(table_.state_rows)[slot],
                            [first = Span(table_.initial_state)[slot]](float /*old*/) { return first; });
    }
    if (!owner_.manifest.tracks_changes) return {};
    std::vector<std::uint8_t> changed(static_cast<std::size_t>(table_.changed_bytes.rows));
    TBE_DETAIL_TRY(owner_.copy(changed.data(), table_.changed_bytes.data, changed.size()));
    for (const RowCopy& copy : copies_)
      for (std::int64_t row = copy.to; row < copy.to + copy.count; ++row) set_bit(changed, row, true);
    transfers.add_host(table_.changed_bytes.data, std::move(changed));
    return {};
  }

  FileStatus add_bits(Transfers& transfers) const {
    for (const Shard& shard : shards_) TBE_DETAIL_TRY(check_same_encoding(owner_, table_, shard));
    const std::vector<SavedSlot>& slots = table_.optimizer.slots;
    for (const Span<const RowCopy> copies : by_shard(copies_)) {
      const Shard& shard = *copies[0].shard;
      transfers.add_rows(weights_of(copies, false));
      for (std::size_t slot = 0; slot < slots.size(); ++slot) transfers.add_rows(state_of(copies, slot));
      if (shard.table->marks_wrap)
        transfers.add_rewrite(copies, Span(table_.state_rows)[shard.table->step.decay.rule.slot],
                              [decay = SavedDecay::of(shard)](float mark) { return decay.on_clock(mark); });
    }
    return owner_.manifest.tracks_changes ? add_saved_changes(transfers) : FileStatus();
  }

  /// Takes the bits of some copies from a tensor of their shard.
  static FileStatus read_bits(const Tensor& tensor, Span<const RowCopy> copies, std::vector<std::uint8_t>& bits) {
    Range bytes{copies[0].from / 8, 0};
    for (const RowCopy& copy : copies)
      bytes = {min(bytes.begin, copy.from / 8), max(bytes.end, divide_up<std::int64_t>(copy.from + copy.count, 8))};
    std::vector<std::uint8_t> saved;
    TBE_DETAIL_TRY(copies[0].shard->file->read(tensor.name, bytes, resized(saved, bytes.size())));
    for (const RowCopy& copy : copies) {
      for (std::int64_t row = 0; row < copy.count; ++row) {
        const auto from = static_cast<std::size_t>(copy.from + row - 8 * bytes.begin);
        set_bit(bits, copy.to + row, (saved[from / 8] >> from % 8 & 1) != 0);
      }
    }
    return {};
  }

  static std::vector<Span<const RowCopy>> by_shard(const std::vector<RowCopy>& copies) {
    std::vector<Span<const RowCopy>> groups;
    for (const RowCopy& copy : copies) {
      if (groups.empty() || groups.back()[0].shard != copy.shard) groups.emplace_back(&copy, 0);
      groups.back() = {groups.back().data(), groups.back().size() + 1};
    }
    return groups;
  }

  /// A row is unpublished unless a file says that it is not.
  FileStatus add_saved_changes(Transfers& transfers) const {
    std::vector<std::uint8_t> changed(static_cast<std::size_t>(table_.changed_bytes.rows), 0xff);
    const bool is_replaced = table_.keys && !shards_.empty();
    const std::int64_t used = !is_replaced      ? table_.rows
                              : copies_.empty() ? 0
                                                : copies_.back().to + copies_.back().count;
    for (std::int64_t past = used; past < 8 * size_of(changed); ++past) set_bit(changed, past, false);
    for (const Span<const RowCopy> copies : by_shard(copies_)) {
      const Shard& shard = *copies[0].shard;
      if (shard.file->manifest.tracks_changes && !is_widened())
        TBE_DETAIL_TRY(read_bits(shard.table->changed(), copies, changed));
    }
    transfers.add_host(table_.changed_bytes.data, std::move(changed));
    return {};
  }

  const OwnerView& owner_;
  int place_;
  const LiveTable& table_;
  std::vector<Shard> shards_;
  std::vector<RowCopy> copies_;
  RowCopy filled_{};  // The rows of a keyed table that they fill, as one copy.
  std::int64_t dropped_keys_ = 0;
  std::vector<std::int64_t> free_rows_;
  std::vector<std::int64_t> keys_;  // By row, if it is widened.
};

TBE_DETAIL_COLD inline FileStatus no_tensor(const TensorReader& file, const std::string& name) {
  constexpr std::size_t most = 8;
  std::string names;
  std::size_t listed = 0;
  for (auto other = file.tensors().begin(); other != file.tensors().end() && listed < most; ++other, ++listed)
    names += text(listed == 0 ? "" : ", ", quote(other->first));
  if (file.tensors().size() > most) names += text(" and ", file.tensors().size() - most, " more");
  return bad_file(file.path(), "it has no tensor ", quote(name), "; it has ", names.empty() ? "none" : names);
}

/// Takes a matrix of any file for a table.
TBE_DETAIL_COLD inline FileStatus describe_matrix(const TensorReader& file, const std::string& name,
                                                  SavedTable& table) {
  const Tensor* tensor = file.find(name);
  if (tensor == nullptr) return no_tensor(file, name);
  const auto format = std::find(float_dtypes.begin(), float_dtypes.end(), tensor->dtype) - float_dtypes.begin();
  if (format == size_of(float_dtypes) || tensor->shape.size() != 2)
    return bad_file(file.path(), "tensor ", quote(name), " is ", tensor->form(), ", not a matrix of F32, F16 or BF16");
  table.name = table.prefix = name;
  table.weights_suffix = "";
  table.format = static_cast<RowFormat>(format);
  table.rows = table.stored_rows = tensor->shape[0];
  table.dim = saturate<int>(tensor->shape[1]);
  return {};
}

class ForeignTensor {
 public:
  TBE_DETAIL_COLD FileStatus open(const std::string& path, const std::string& name, Checksums checksums) {
    TBE_DETAIL_TRY(file_.TensorReader::open(path, {checksums}));
    TBE_DETAIL_TRY(describe_matrix(file_, name, table_));
    shape_ = {table_.rows, file_.find(name)->shape[1]};
    return {};
  }

  Shape shape() const { return shape_; }

  TBE_DETAIL_COLD FileStatus load(const OwnerView& owner, int place) const {
    const LiveTable& table = Span(owner.tables)[place];
    if (table.keys)
      return bad_file(file_.path(), table.label(), " has keys, which a matrix lacks; update_rows takes both");
    if (table.dim != shape_.cols)
      return bad_file(file_.path(), table.label(), " has dim ", table.dim, ", but tensor ", quote(table_.prefix),
                      " has ", shape_.cols, " columns");
    TBE_DETAIL_TRY(check_total_rows(file_.path(), table, shape_.rows));
    TableLoader loader(owner, place);
    Transfers transfers(owner.copy);
    TBE_DETAIL_TRY(loader.add({{&file_, &table_, table.range()}}, true, transfers));
    return transfers.run([&] {
      owner.leave_version();
      return Status();
    });
  }

 private:
  SavedFile file_;
  SavedTable table_;
  Shape shape_;
};

TBE_DETAIL_IO_NAMESPACE_END
