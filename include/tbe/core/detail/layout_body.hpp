// Checks the tables and features of a Layout, and indexes them.
#pragma once

#include <vector>

#include "../table.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A pooling policy as kernels know it. It is a hash of the policy's name, so it means the same under any PerFeature.
using PoolingKind = std::uint32_t;

/// Stands for the first policy of a call's list, in a layout whose features were never given any.
inline constexpr PoolingKind default_kind = 0;

constexpr PoolingKind kind_named(const char* name) {
  std::uint64_t hash = 0;
  for (; *name != '\0'; ++name) hash = hash_combine(hash, *name);
  return static_cast<PoolingKind>(hash) | 1U;
}

inline constexpr PoolingKind max_kind = kind_named("max");
inline constexpr PoolingKind sequence_kind = kind_named("sequence");

/// One feature's policy and its settings.
struct FeaturePooling {
  std::string name;  // Empty in a layout whose features were never given any.
  int max_length = 0;
  bool ignores_weights = false;
  bool chosen = false;  // It is not just the default, so a load must not replace it. Files do not keep this.

  bool operator==(const FeaturePooling& other) const {
    return name == other.name && max_length == other.max_length && ignores_weights == other.ignores_weights;
  }
  PoolingKind kind() const { return name.empty() ? default_kind : kind_named(name.c_str()); }
};

struct Feature {
  int table = 0;
  FeaturePooling pooling{};
  std::int64_t first_column = 0;
  std::string name{};  // Empty unless the features have been given names.
};

/// What the checks of a batch need to know of all the features together.
struct PoolingSummary {
  int max_pooled_dim = 0;    // Of the widest table that Max pools.
  int longest = 0;           // The greatest `max_length` of any sequence.
  std::int64_t outputs = 0;  // The rows that one sample has in the output.
  int refuses_weights = -1;  // The first feature that does.
  int lacks_length = -1;     // The first sequence that has no `max_length` yet.
};

/// All but the distribution, which depends on the type of the weights.
inline Status check_keys(const Table& table, int index) {
  constexpr std::int64_t longest_age = 0x7fffffff;
  const Keys& keys = *table.keys;
  if (table.padding_row != no_row || table.first_row != 0)
    return invalid("table {} has keys, so it can have neither a padding row nor a first row", index);
  if (keys.admit_after < 1) return invalid("table {} has admit_after {}, but the least is 1", index, keys.admit_after);
  if (keys.pending < 0 || keys.pending > limits::rows)
    return invalid("table {} has pending {}, outside 0 to {}", index, keys.pending, limits::rows);
  if (keys.evict_after < 0 || keys.evict_after > longest_age)
    return invalid("table {} has evict_after {}, outside 0 to {}", index, keys.evict_after, longest_age);
  if (keys.eviction != Eviction::lru && keys.eviction != Eviction::lfu)
    return invalid("table {} has an unknown kind of eviction", index);
  if (keys.rank < 0 || keys.rank >= keys.ranks)
    return invalid("table {} holds the keys of rank {}, but there are {} ranks", index, keys.rank, keys.ranks);
  return {};
}

inline Status check_table(const Table& table, int index) {
  if (table.rows < 0) return invalid("table {} has {} rows", index, table.rows);
  if (table.dim < 1) return invalid("table {} has dim {}, but the least is 1", index, table.dim);
  if (table.rows > limits::rows)
    return {Code::limit_exceeded, "table {} has {} rows, past the limit of {}", index, table.rows, limits::rows};
  if (table.dim > limits::dim)
    return {Code::limit_exceeded, "table {} has dim {}, past the limit of {}", index, table.dim, limits::dim};
  if (table.padding_row < no_row || table.padding_row >= table.rows)
    return invalid("table {} has padding row {}, outside its {} rows", index, table.padding_row, table.rows);
  if (table.first_row < 0) return invalid("table {} has first row {}", index, table.first_row);
  if (table.keys) TBE_DETAIL_TRY(check_keys(table, index));
  if (table.placement != Placement::cached) return {};
  if (table.cache_eviction != Eviction::lru && table.cache_eviction != Eviction::lfu)
    return invalid("table {} has an unknown kind of eviction", index);
  if (table.cache_rows < 1)
    return invalid("table {} is cached, so its cache_rows must be at least 1, not {}", index, table.cache_rows);
  return check_count("rows in a cache", min(table.cache_rows, table.rows), limits::cache_rows);
}

struct LayoutBody {
  /// A kind of pooling, and the first feature that has it.
  struct Use {
    PoolingKind kind;
    int feature;
  };
  struct Before {
    std::int64_t rows = 0;
    std::int64_t weights = 0;
    int features = 0;  // In `table_features`.
  };

  std::vector<Table> tables;
  std::vector<Feature> features;
  std::vector<Before> before;       // Each table, and the end.
  std::vector<int> table_features;  // The features, grouped by table.
  std::vector<Use> uses;            // Empty unless the features have been given poolings.
  PoolingSummary summary;
  std::int64_t total_dim = 0;
  int min_dim = 0;
  int max_dim = 0;
  bool has_keys = false;
  bool has_caches = false;
  std::uint64_t shape = 1;       // A hash of all that a batch depends on, which `grow` leaves as it is.
  std::uint64_t capacities = 0;  // A sum of hashes, one for each keyed table.
  Status status;

  TBE_DETAIL_COLD LayoutBody(std::vector<Table>&& table_list, std::vector<Feature>&& feature_list)
      : tables(std::move(table_list)),
        features(std::move(feature_list)),
        before(tables.size() + 1),
        table_features(features.size()) {
    status = index_tables();
    if (status.ok()) status = index_features();
    if (status.ok()) return;
    // So that no accessor reads a half-built index.
    tables.clear();
    features.clear();
    total_dim = 0;
  }

  /// Changes the rows of a keyed table, with no work for the other tables but two sums. They must have been checked.
  void set_capacity(int index, std::int64_t rows) {
    Table& table = Span(tables)[index];
    const std::int64_t added = rows - table.rows;
    capacities += capacity_hash(index, rows) - capacity_hash(index, std::exchange(table.rows, rows));
    for (Before& later : Span(before.data() + index + 1, size_of(tables) - index)) {
      later.rows += added;
      later.weights += added * table.dim;
    }
  }

 private:
  static std::uint64_t capacity_hash(int index, std::int64_t rows) {
    return hash_combine(mix64(static_cast<std::uint64_t>(index)), rows);
  }

  TBE_DETAIL_COLD Status index_tables() {
    TBE_DETAIL_TRY(check_count("tables", size_of(tables), limits::features));
    for (int index = 0; index < size_of(tables); ++index) {
      const Table& table = Span(tables)[index];
      TBE_DETAIL_TRY(check_table(table, index));
      Before* own = before.data() + index;
      own[1] = {own->rows + table.rows, own->weights + table.rows * table.dim};
      TBE_DETAIL_TRY(check_count("weights in all tables", own[1].weights, limits::weights));
      min_dim = min_dim == 0 ? table.dim : min(min_dim, table.dim);
      max_dim = max(max_dim, table.dim);
      for (const std::int64_t value : {table.keys ? -1 : table.rows, std::int64_t{table.dim}, table.padding_row})
        shape = hash_combine(shape, value);
      if (table.keys) capacities += capacity_hash(index, table.rows);
      has_caches |= table.placement == Placement::cached;
      has_keys |= table.keys.has_value();
    }
    return {};
  }

  TBE_DETAIL_COLD Status index_features() {
    TBE_DETAIL_TRY(check_count("features", size_of(features), limits::features));
    for (int index = 0; index < size_of(features); ++index) {
      Feature& feature = Span(features)[index];
      if (feature.table < 0 || feature.table >= size_of(tables))
        return invalid("feature {} reads table {}, but there are {} tables", index, feature.table, tables.size());
      ++Span(before)[feature.table].features;
      feature.first_column = total_dim;
      TBE_DETAIL_TRY(add_columns(index, feature));
    }
    // A counting sort from the back, which leaves each table's end at its start.
    for (std::size_t table = 1; table < before.size(); ++table) before[table].features += before[table - 1].features;
    for (auto index = static_cast<int>(features.size()); index-- > 0;)
      Span<int>{table_features}[--Span(before)[Span(features)[index].table].features] = index;
    return check_count("columns in all features", total_dim, limits::total_dim);
  }

  Status add_columns(int index, const Feature& feature) {
    constexpr std::int64_t most_columns = 1 << 28;  // The bytes of one sequence then fit an `int`.
    const FeaturePooling& pooling = feature.pooling;
    const PoolingKind kind = pooling.kind();
    const int dim = Span(tables)[feature.table].dim;
    const std::int64_t rows = kind == sequence_kind ? max(pooling.max_length, 1) : 1;
    if (rows * dim > most_columns)
      return {Code::limit_exceeded, "the sequences of feature {} take {} columns, past the limit of {}", index,
              rows * dim, most_columns};
    bool known = kind == default_kind;
    for (const Use& use : uses) known |= use.kind == kind;
    if (!known) uses.push_back({kind, index});
    if (kind == sequence_kind) {
      summary.longest = max(summary.longest, pooling.max_length);
      if (pooling.max_length < 1 && summary.lacks_length < 0) summary.lacks_length = index;
    } else if (kind == max_kind) {
      summary.max_pooled_dim = max(summary.max_pooled_dim, dim);
      if (!pooling.ignores_weights && summary.refuses_weights < 0) summary.refuses_weights = index;
    }
    summary.outputs += rows;
    total_dim += rows * dim;
    for (const std::int64_t value : {std::int64_t{feature.table}, std::int64_t{kind}, rows})
      shape = hash_combine(shape, value);
    return {};
  }
};

TBE_DETAIL_NAMESPACE_END
