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

TBE_NAMESPACE_BEGIN
namespace detail {

struct LayoutData {
  TBE_DETAIL_COLD LayoutData(std::vector<Table> table_list, std::vector<int> feature_list)
      : tables(std::move(table_list)), feature_tables(std::move(feature_list)) {
    if (feature_tables.empty()) {
      feature_tables.resize(tables.size());
      std::iota(feature_tables.begin(), feature_tables.end(), 0);
    }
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
    return {};
  }

  TBE_DETAIL_COLD Status index_tables() {
    TBE_DETAIL_TRY(check_count("tables", size_of(tables), limits::features));
    int index = 0;
    for (const Table& table : tables) {
      TBE_DETAIL_TRY(check(table, index++));
      weights_before.push_back(weights_before.back() + table.rows * table.dim);
      TBE_DETAIL_TRY(check_count("weights in all tables", weights_before.back(), limits::weights));
      rows_before.push_back(rows_before.back() + table.rows);
      min_dim = min_dim == 0 ? table.dim : min(min_dim, table.dim);
      max_dim = max(max_dim, table.dim);
      for (const std::int64_t value : {table.rows, std::int64_t{table.dim}, table.padding_row}) {
        fingerprint = hash_combine(fingerprint, value);
      }
    }
    return {};
  }

  TBE_DETAIL_COLD Status index_features() {
    TBE_DETAIL_TRY(check_count("features", size_of(feature_tables), limits::features));
    feature_starts.resize(tables.size() + 1);
    for (const int table : feature_tables) {
      if (table < 0 || table >= size_of(tables)) {
        return invalid("feature {} reads table {}, but there are {} tables", table_features.size(), table,
                       tables.size());
      }
      ++feature_starts[static_cast<std::size_t>(table) + 1];
      table_features.push_back(static_cast<int>(table_features.size()));
      columns.push_back(columns.back() + Span(tables)[table].dim);
      fingerprint = hash_combine(fingerprint, table);
    }
    std::partial_sum(feature_starts.begin(), feature_starts.end(), feature_starts.begin());
    std::vector<int> next = feature_starts;
    int feature = 0;
    for (const int table : feature_tables) Span<int>{table_features}[Span<int>{next}[table]++] = feature++;
    return check_count("columns in all features", columns.back(), limits::total_dim);
  }

  std::vector<Table> tables;
  std::vector<int> feature_tables;
  std::vector<std::int64_t> columns{0};
  std::vector<std::int64_t> rows_before{0};
  std::vector<std::int64_t> weights_before{0};
  std::vector<int> table_features;  // The features, grouped by table.
  std::vector<int> feature_starts;
  int min_dim = 0;
  int max_dim = 0;
  std::uint64_t fingerprint = 1;
  Status status;
};

}  // namespace detail
TBE_NAMESPACE_END
