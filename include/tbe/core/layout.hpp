// The tables of a model and the features that read them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "../detail/integers.hpp"
#include "config.hpp"
#include "limits.hpp"
#include "span.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// The id that stands for no row. It adds nothing to its bag, but counts in the bag's length.
inline constexpr int no_row = -1;

/// Where an owner keeps a table and its state. On the CPU both mean ordinary memory.
enum class Placement {
  device,   ///< The device's own memory.
  managed,  ///< Host memory that the device can address, for a table too large for the device.
};

struct Table {
  std::string name;
  std::int64_t rows = 0;
  int dim = 0;
  /// A row that is never read or trained, and does not count in a bag's length.
  std::int64_t padding_row = no_row;
  Placement placement = Placement::device;
  /// With `first_row`, keys the table's random numbers, so that a shard draws those of the whole table.
  /// -1 stands for the table's place in its layout.
  std::int64_t id = -1;
  std::int64_t first_row = 0;

  Table() = default;

  template <class Rows, class Dim, detail::IfIntegers<Rows, Dim> = 0>
  Table(std::string table_name, Rows row_count, Dim width)
      : name(std::move(table_name)),
        rows(detail::saturate<std::int64_t>(row_count)),
        dim(detail::saturate<int>(width)) {}
};

/// Immutable, and cheap to copy. A layout that makes no sense says why in `status()`, and so does whatever is given it.
class Layout {
 public:
  Layout() : Layout(std::vector<Table>{}) {}

  /// One feature for each table.
  explicit Layout(std::vector<Table> tables) : Layout(std::move(tables), std::vector<int>{}) {}

  /// Feature f reads table `feature_tables[f]`, in any order. An empty list means one feature for each table.
  Layout(std::vector<Table> tables, std::vector<int> feature_tables)
      : data_(std::make_shared<const Data>(std::move(tables), std::move(feature_tables))) {}

  template <class Integer, detail::IfIntegers<Integer> = 0>
  Layout(std::vector<Table> tables, const std::vector<Integer>& feature_tables)
      : Layout(std::move(tables), to_ints(feature_tables)) {}

  // No move, which would leave a layout without its data.
  Layout(const Layout&) = default;
  Layout& operator=(const Layout&) = default;

  const Status& status() const { return data_->status; }
  const std::vector<Table>& tables() const { return data_->tables; }
  int table_count() const { return static_cast<int>(data_->tables.size()); }
  int feature_count() const { return static_cast<int>(data_->feature_tables.size()); }
  const Table& table(int index) const { return Span(data_->tables)[index]; }
  int table_of(int feature) const { return Span(data_->feature_tables)[feature]; }
  int dim_of(int feature) const { return table(table_of(feature)).dim; }
  /// The first column of a feature in the output of a fixed batch.
  std::int64_t column_of(int feature) const { return Span(data_->columns)[feature]; }
  std::int64_t total_dim() const { return data_->columns.back(); }
  /// The least and the greatest width of a table.
  int min_dim() const { return data_->min_dim; }
  int max_dim() const { return data_->max_dim; }
  /// The rows of all tables before this one. `table` may be `table_count()`.
  std::int64_t rows_before(int table) const { return Span(data_->rows_before)[table]; }
  /// Likewise their elements.
  std::int64_t weights_before(int table) const { return Span(data_->weights_before)[table]; }
  /// The features that read a table, in rising order.
  Span<const int> features_of(int table) const {
    const Span starts(data_->feature_starts);
    return {data_->table_features.data() + starts[table], starts[table + 1] - starts[table]};
  }
  /// Equal for layouts with the same sizes, padding rows and features. It may change between releases.
  std::uint64_t fingerprint() const { return data_->fingerprint; }

 private:
  struct Data {
    TBE_DETAIL_COLD Data(std::vector<Table> table_list, std::vector<int> feature_list)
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
      if (table.rows < 0) return detail::invalid("table {} has {} rows", index, table.rows);
      if (table.dim < 1) return detail::invalid("table {} has dim {}, but the least is 1", index, table.dim);
      if (table.rows > limits::rows) {
        return {Code::limit_exceeded, "table {} has {} rows, past the limit of {}", index, table.rows, limits::rows};
      }
      if (table.dim > limits::dim) {
        return {Code::limit_exceeded, "table {} has dim {}, past the limit of {}", index, table.dim, limits::dim};
      }
      if (table.padding_row < no_row || table.padding_row >= table.rows) {
        return detail::invalid("table {} has padding row {}, outside its {} rows", index, table.padding_row,
                               table.rows);
      }
      if (table.first_row < 0) return detail::invalid("table {} has first row {}", index, table.first_row);
      return {};
    }

    TBE_DETAIL_COLD Status index_tables() {
      TBE_DETAIL_TRY(detail::check_count("tables", detail::size_of(tables), limits::features));
      int index = 0;
      for (const Table& table : tables) {
        TBE_DETAIL_TRY(check(table, index++));
        weights_before.push_back(weights_before.back() + table.rows * table.dim);
        TBE_DETAIL_TRY(detail::check_count("weights in all tables", weights_before.back(), limits::weights));
        rows_before.push_back(rows_before.back() + table.rows);
        min_dim = min_dim == 0 ? table.dim : detail::min(min_dim, table.dim);
        max_dim = detail::max(max_dim, table.dim);
        for (const std::int64_t value : {table.rows, std::int64_t{table.dim}, table.padding_row}) {
          fingerprint = detail::hash_combine(fingerprint, value);
        }
      }
      return {};
    }

    TBE_DETAIL_COLD Status index_features() {
      TBE_DETAIL_TRY(detail::check_count("features", detail::size_of(feature_tables), limits::features));
      feature_starts.resize(tables.size() + 1);
      for (const int table : feature_tables) {
        if (table < 0 || table >= detail::size_of(tables)) {
          return detail::invalid("feature {} reads table {}, but there are {} tables", table_features.size(), table,
                                 tables.size());
        }
        ++feature_starts[static_cast<std::size_t>(table) + 1];
        table_features.push_back(static_cast<int>(table_features.size()));
        columns.push_back(columns.back() + Span(tables)[table].dim);
        fingerprint = detail::hash_combine(fingerprint, table);
      }
      std::partial_sum(feature_starts.begin(), feature_starts.end(), feature_starts.begin());
      std::vector<int> next = feature_starts;
      int feature = 0;
      for (const int table : feature_tables) Span<int>{table_features}[Span<int>{next}[table]++] = feature++;
      return detail::check_count("columns in all features", columns.back(), limits::total_dim);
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

  template <class Integer>
  static std::vector<int> to_ints(const std::vector<Integer>& values) {
    std::vector<int> ints(values.size());
    std::transform(values.begin(), values.end(), ints.begin(), detail::saturate<int, Integer>);
    return ints;
  }

  std::shared_ptr<const Data> data_;
};

namespace detail {

inline Status check_table_number(const Layout& layout, std::int64_t table) {
  if (table >= 0 && table < layout.table_count()) return {};
  return invalid("there is no table {}: the layout has {}", table, layout.table_count());
}

}  // namespace detail
TBE_NAMESPACE_END
