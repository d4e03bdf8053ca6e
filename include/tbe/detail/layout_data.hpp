// Checks the tables and features of a Layout, and indexes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../core/span.hpp"
#include "../core/status.hpp"
#include "../core/table.hpp"
#include "../keys/detail/key_table.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct LayoutData {
  TBE_DETAIL_COLD LayoutData(std::vector<Table>&& table_list, std::vector<int>&& feature_list)
      : tables(std::move(table_list)),
        feature_tables(feature_list.empty() ? one_for_each(tables.size()) : std::move(feature_list)),
        columns(feature_tables.size() + 1),
        rows_before(tables.size() + 1),
        weights_before(tables.size() + 1),
        table_features(feature_tables.size()),
        feature_starts(tables.size() + 1) {
    status = index_tables();
    if (status.ok()) status = index_features();
    if (status.ok()) return;
    // So that no accessor reads a half-built index.
    tables.clear();
    feature_tables.clear();
  }

  static Status check(const Table& table, int index) {
    if (table.rows < 0) return invalid("table {} has {} rows", index, table.rows);
    if (table.dim < 1) return invalid("table {} has dim {}, but the least is 1", index, table.dim);
    if (table.rows > limits::rows) {
      return {Code::limit_exceeded, "table {} has {} rows, past the limit of {}", index, table.rows, limits::rows};
    }
    if (table.dim > limits::dim) {
      return {Code::limit_exceeded, "table {} has dim {}, past the limit of {}", index, table.dim, limits::dim};
    }
    if (table.padding_row < no_row || table.padding_row >= table.rows) {
      return invalid("table {} has padding row {}, outside its {} rows", index, table.padding_row, table.rows);
    }
    if (table.first_row < 0) return invalid("table {} has first row {}", index, table.first_row);
    if (table.keys) TBE_DETAIL_TRY(check_keys(table, index));
    if (table.placement != Placement::cached) return {};
    if (table.cache_eviction != Eviction::lru && table.cache_eviction != Eviction::lfu)
      return invalid("table {} has an unknown kind of eviction", index);
    if (table.cache_rows < 1)
      return invalid("table {} is cached, so its cache_rows must be at least 1, not {}", index, table.cache_rows);
    TBE_DETAIL_TRY(check_count("rows in a cache", min(table.cache_rows, table.rows), limits::cache_rows));
    return {};
  }

  static std::vector<int> one_for_each(std::size_t table_count) {
    std::vector<int> numbers(table_count);
    std::iota(numbers.data(), numbers.data() + table_count, 0);
    return numbers;
  }

  TBE_DETAIL_COLD Status index_tables() {
    TBE_DETAIL_TRY(check_count("tables", size_of(tables), limits::features));
    for (std::size_t index = 0; index < tables.size(); ++index) {
      const Table& table = tables[index];
      TBE_DETAIL_TRY(check(table, static_cast<int>(index)));
      weights_before[index + 1] = weights_before[index] + table.rows * table.dim;
      TBE_DETAIL_TRY(check_count("weights in all tables", weights_before[index + 1], limits::weights));
      rows_before[index + 1] = rows_before[index] + table.rows;
      min_dim = min_dim == 0 ? table.dim : min(min_dim, table.dim);
      max_dim = max(max_dim, table.dim);
      for (const std::int64_t value : {table.rows, std::int64_t{table.dim}, table.padding_row})
        fingerprint = hash_combine(fingerprint, value);
      if (table.keys) fingerprint = mix64(fingerprint);
      has_caches |= table.placement == Placement::cached;
      has_keys |= table.keys.has_value();
    }
    return {};
  }

  TBE_DETAIL_COLD Status index_features() {
    TBE_DETAIL_TRY(check_count("features", size_of(feature_tables), limits::features));
    int* const starts = feature_starts.data();
    for (std::size_t feature = 0; feature < feature_tables.size(); ++feature) {
      const int table = feature_tables[feature];
      if (table < 0 || table >= size_of(tables))
        return invalid("feature {} reads table {}, but there are {} tables", feature, table, tables.size());
      ++starts[table];
      columns[feature + 1] = columns[feature] + Span(tables)[table].dim;
      fingerprint = hash_combine(fingerprint, table);
    }
    // A counting sort from the back, which leaves each table's end at its start.
    std::partial_sum(starts, starts + feature_starts.size(), starts);
    for (std::size_t feature = feature_tables.size(); feature-- > 0;)
      table_features[static_cast<std::size_t>(--starts[feature_tables[feature]])] = static_cast<int>(feature);
    return check_count("columns in all features", columns.back(), limits::total_dim);
  }

  std::vector<Table> tables;
  std::vector<int> feature_tables;
  std::vector<std::int64_t> columns;
  std::vector<std::int64_t> rows_before;
  std::vector<std::int64_t> weights_before;
  std::vector<int> table_features;  // The features, grouped by table.
  std::vector<int> feature_starts;
  int min_dim = 0;
  int max_dim = 0;
  bool has_keys = false;
  bool has_caches = false;
  std::uint64_t fingerprint = 1;
  Status status;
};

}  // namespace detail
TBE_NAMESPACE_END
