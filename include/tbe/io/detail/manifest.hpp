// What a file says of the tables in it, and the tensors that follow from that.
#pragma once

#include "../../detail/model/model.hpp"
#include "../../routing/views.hpp"
#include "safetensors.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// In the order of RowFormat.
inline constexpr std::array float_dtypes{"F32", "F16", "BF16"};

inline std::string pooling_text(const FeaturePooling& pooling) {
  return pooling.max_length == 0 ? pooling.name : text(pooling.name, " of max_length ", pooling.max_length);
}

struct SavedSlot {
  std::string name;
  bool per_weight = false;

  bool operator==(const SavedSlot& other) const { return name == other.name && per_weight == other.per_weight; }
};

struct SavedOptimizer {
  std::string tag;  // Empty for an optimizer that has none.
  std::vector<SavedSlot> slots;
  std::map<std::string, float> settings;

  bool operator==(const SavedOptimizer& other) const {
    return tag == other.tag && slots == other.slots && settings == other.settings;
  }
};

/// What a file says of a keyed table's index, beside its settings and its tensors.
struct SavedIndex : IndexSummary {
  std::int64_t pending_count = 0;
  std::int64_t erased_count = 0;
  std::int64_t plan_words = 0;
  bool has_buckets = false;
};

/// A key as a file has it, in place of a KeyRecord.
struct SavedKey {
  std::int64_t value;

  TBE_HOST_DEVICE std::int64_t key() const { return value; }
  TBE_HOST_DEVICE bool is_free() const { return value == no_row; }
  static void touch(std::uint32_t /*now*/) {}
};
using SavedKeyIndex = BasicKeyIndex<SavedKey>;

/// Its `id` is never -1.
struct SavedTable : Table {
  std::string prefix;  // Of its tensors' names.
  const char* weights_suffix = ".weights";
  std::int64_t total_rows = 0;
  RowFormat format = RowFormat::fp32;
  std::int64_t stored_rows = 0;  // Differs from `rows` in a pruned or keyed table, and in a delta.
  int remapping_bits = 0;        // 0 unless it is pruned.
  TableStep step;
  bool marks_wrap = false;  // It is from before decay had a clock: its marks count steps to 2^24, and round again.
  bool is_ahead = false;    // Some of its rows are newer than its version, though it tracks no changes.
  SavedIndex index;
  SavedOptimizer optimizer;              // Of a training table.
  std::vector<FeaturePooling> poolings;  // Of the features that read it, if they are known.

  /// Among the rows of the whole table.
  Range range() const { return {first_row, first_row + rows}; }
  /// Its part of the whole table: its rows or, if it has keys, their hashes.
  Range share() const { return keys ? hashes_of_rank(keys->rank, keys->ranks) : range(); }
  /// Whether a key that `saved` holds belongs here.
  bool takes_key(const SavedTable& saved, std::int64_t key) const {
    return holds_share_of(saved) || rank_of_key(key, keys->ranks) == keys->rank;
  }
  bool holds_share_of(const SavedTable& saved) const {
    return share().begin <= saved.share().begin && saved.share().end <= share().end;
  }
  bool is_pruned() const { return remapping_bits != 0; }
  std::string label() const { return text("table ", quote(name), " (id ", id, ")"); }
  std::string unholdable(std::int64_t row) const {
    return text(keys ? "key " : "row ", row, " of ", label(), " has a value that is not finite, or that ",
                name_of(format), " cannot hold");
  }
  std::int64_t row_bytes() const { return RowEncoding{format, dim}.row_bytes(); }

  Tensor weights() const {
    if (format > RowFormat::bf16) return {prefix + weights_suffix, "U8", {stored_rows, row_bytes()}};
    return {prefix + weights_suffix, Span(float_dtypes)[static_cast<int>(format)], {stored_rows, dim}};
  }
  Tensor state(const SavedSlot& slot) const {
    Tensor tensor{prefix + ".state." + slot.name, "F32", {stored_rows}};
    if (slot.per_weight) tensor.shape.push_back(dim);
    return tensor;
  }
  Tensor changed() const { return {prefix + ".changed", "U8", {divide_up<std::int64_t>(stored_rows, 8)}}; }
  Tensor ahead_bits() const {
    return {prefix + ".ahead", "U8", {divide_up<std::int64_t>(keys ? stored_rows : rows, 8)}};
  }
  Tensor remapping() const { return {prefix + ".remapping", remapping_bits == 64 ? "I64" : "I32", {rows}}; }
  Tensor ids() const { return {prefix + ".ids", "I64", {stored_rows}}; }
  Tensor row_keys() const { return {prefix + ".keys", "I64", {stored_rows}}; }
  Tensor buckets() const { return {prefix + ".buckets", "U64", {KeyIndex::buckets_for(stored_rows), 4}}; }
  Tensor last_seen() const { return {prefix + ".last_seen", "U32", {stored_rows}}; }
  Tensor uses() const { return {prefix + ".uses", "U32", {stored_rows}}; }
  Tensor pending_keys() const { return {prefix + ".pending_keys", "I64", {index.pending_count}}; }
  Tensor pending_steps() const { return {prefix + ".pending_steps", "U32", {index.pending_count}}; }
  Tensor plans() const { return {prefix + ".plans", "I64", {index.plan_words}}; }
  Tensor erased() const { return {prefix + ".erased", "I64", {index.erased_count}}; }
  Tensor held() const { return {prefix + ".held", "I64", {index.counts.held}}; }
};

/// A training checkpoint has its `step` in its record instead.
struct Manifest : History {
  FileKind kind = FileKind::training;
  std::int64_t unsent_until = 0;  // Of a trainer, or of the one that wrote a delta.
  std::vector<SavedTable> tables;
  std::vector<int> features;
  std::vector<std::string> feature_names;  // None, unless they were given.
  bool has_one_pooling = false;            // It is that of the owner's type, and not of its layout.
  Fp8Format fp8;

  // Of training tables.
  SavedOptimizer optimizer;  // That of table 0. A file lists only the others that differ from it.
  StepRecord record;
  bool tracks_changes = false;
  bool lists_lag = false;
  bool has_own_score = false;  // Of eviction.

  int row_alignment = 1;           // Of quantized tables, in memory. Rows in a file are never padded.
  std::uint64_t from_version = 0;  // Of a delta.

  History history() const { return {version, identity, kind == FileKind::training ? record.step : step, writes}; }
  void set_history(const History& history) { static_cast<History&>(*this) = history; }

  RowEncoding encoding(const SavedTable& table) const { return {table.format, table.dim, 1, fp8}; }
  TBE_DETAIL_COLD Layout layout() const {
    Layout plain(std::vector<Table>(tables.begin(), tables.end()), features);
    if (!feature_names.empty()) plain = with_feature_names(plain, feature_names);

    // A layout that names no pooling suits any owner, so it stands for one that could only sum.
    const auto names_any = [&](const SavedTable& table) {
      return !table.poolings.empty() && !(has_one_pooling && table.poolings[0].name == "sum");
    };
    if (std::none_of(tables.begin(), tables.end(), names_any) || !plain.status().ok()) return plain;
    std::vector<Feature> pooled = body_of(plain).features;
    for (int table = 0; table < plain.table_count(); ++table) {
      const Span<const int> readers = plain.features_of(table);
      const std::vector<FeaturePooling>& own = Span(tables)[table].poolings;
      if (own.size() != readers.size())
        return failed_layout(invalid("table {} has {} poolings for {} features", table, own.size(), readers.size()));
      for (std::size_t place = 0; place < own.size(); ++place)
        Span<Feature>{pooled}[readers[place]].pooling = own[place];
    }
    return with_features(plain, std::move(pooled));
  }

  TBE_DETAIL_COLD std::vector<Tensor> tensors_of(const SavedTable& table) const {
    std::vector<Tensor> own{table.weights()};
    for (const SavedSlot& slot : table.optimizer.slots) own.push_back(table.state(slot));
    if (tracks_changes) own.push_back(table.changed());
    if (table.is_ahead) own.push_back(table.ahead_bits());
    if (table.is_pruned()) own.push_back(table.remapping());
    if (kind == FileKind::delta) own.push_back(table.ids());
    if (table.keys && kind != FileKind::delta)
      own.insert(own.end(),
                 {table.row_keys(), table.last_seen(), table.uses(), table.pending_keys(), table.pending_steps()});
    if (table.keys) own.push_back(table.erased());
    if (kind == FileKind::delta && table.index.lost_departed) own.push_back(table.held());
    if (kind == FileKind::quantized && table.index.has_buckets) own.push_back(table.buckets());
    if (table.index.plan_words != 0) own.push_back(table.plans());
    return own;
  }

  TBE_DETAIL_COLD std::vector<Tensor> tensors() const {
    std::vector<Tensor> all;
    for (const SavedTable& table : tables)
      for (Tensor& tensor : tensors_of(table)) all.push_back(std::move(tensor));
    return all;
  }
};

TBE_DETAIL_IO_NAMESPACE_END
