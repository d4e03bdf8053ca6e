// The tables of a model and the features that read them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "../detail/integers.hpp"
#include "../detail/layout_data.hpp"
#include "config.hpp"
#include "limits.hpp"
#include "span.hpp"
#include "status.hpp"
#include "table.hpp"

TBE_NAMESPACE_BEGIN

/// Immutable, and cheap to copy. A layout that makes no sense says why in `status()`, and so does whatever is given it.
class Layout {
 public:
  Layout() : Layout(std::vector<Table>{}) {}

  /// One feature for each table.
  explicit Layout(std::vector<Table> tables) : Layout(std::move(tables), std::vector<int>{}) {}

  /// Feature f reads table `feature_tables[f]`, in any order. An empty list means one feature for each table.
  TBE_DETAIL_OUT_OF_LINE Layout(std::vector<Table> tables, std::vector<int> feature_tables)
      : data_(std::make_shared<const detail::LayoutData>(std::move(tables), std::move(feature_tables))) {}

  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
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
  template <class Integer>
  static std::vector<int> to_ints(const std::vector<Integer>& values) {
    std::vector<int> ints(values.size());
    std::transform(values.begin(), values.end(), ints.begin(), detail::saturate<int, Integer>);
    return ints;
  }

  std::shared_ptr<const detail::LayoutData> data_;
};

namespace detail {

inline Status check_table_number(const Layout& layout, std::int64_t table) {
  if (table >= 0 && table < layout.table_count()) return {};
  return invalid("there is no table {}: the layout has {}", table, layout.table_count());
}

}  // namespace detail
TBE_NAMESPACE_END
