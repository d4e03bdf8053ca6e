// The tables of a model and the features that read them.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>

#include "detail/layout_body.hpp"

TBE_NAMESPACE_BEGIN

/// The tables of a model, and the features that read them. A feature is one stream of ids, and reads one table; several
/// features may share a table.
///
/// A layout is immutable, and cheap to copy. Its constructors throw no Error: one that makes no sense has no tables and
/// says why in `status()`, and so does any call that is given it. The accessors do not check their arguments.
class Layout {
 public:
  /// A layout with no tables.
  Layout() : contents_(no_tables()) {}

  /// A layout in which feature i reads table i.
  explicit Layout(std::vector<Table> tables) : Layout(std::move(tables), std::vector<int>{}) {}

  /// A layout in which feature f reads table `feature_tables[f]`. An empty list means one feature for each table.
  TBE_DETAIL_OUT_OF_LINE Layout(std::vector<Table> tables, std::vector<int> feature_tables) {
    std::vector<detail::Feature> features(feature_tables.empty() ? tables.size() : feature_tables.size());
    for (std::size_t index = 0; index < features.size(); ++index)
      features[index].table = feature_tables.empty() ? static_cast<int>(index) : feature_tables[index];
    contents_ = std::make_shared<detail::LayoutBody>(std::move(tables), std::move(features));
  }

  /// A layout in which feature f reads table `feature_tables[f]`, from a list of any integer type.
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  Layout(std::vector<Table> tables, const std::vector<Integer>& feature_tables)
      : Layout(std::move(tables), to_ints(feature_tables)) {}

  /// Shares the other layout's data. There is no move, which would leave a layout without any.
  Layout(const Layout&) = default;
  /// Shares the other layout's data.
  Layout& operator=(const Layout&) = default;

  /// Ok, or what is wrong: a table's settings, a feature's table or pooling, or a size past `tbe::limits`.
  const Status& status() const { return contents_->status; }
  /// All tables, in the order that they were given.
  const std::vector<Table>& tables() const { return contents_->tables; }
  /// The number of tables.
  int table_count() const { return static_cast<int>(contents_->tables.size()); }
  /// The number of features.
  int feature_count() const { return static_cast<int>(contents_->features.size()); }
  /// The table at this place in the layout.
  const Table& table(int index) const { return Span(contents_->tables)[index]; }
  /// The place of the table with this name, or -1 unless exactly one has it. It compares the names one by one.
  int find_table(std::string_view name) const {
    return find(table_count(), [&](int index) { return table(index).name == name; });
  }
  /// The name that `with_feature_names` has given a feature, or else that of its table.
  const std::string& feature_name(int feature) const {
    const std::string& own = Span(contents_->features)[feature].name;
    return own.empty() ? table(table_of(feature)).name : own;
  }
  /// The place of the feature with this name, or -1 unless exactly one has it. It compares the names one by one.
  int find_feature(std::string_view name) const {
    return find(feature_count(), [&](int index) { return feature_name(index) == name; });
  }
  /// The place of the table that a feature reads.
  int table_of(int feature) const { return Span(contents_->features)[feature].table; }
  /// The width of the table that a feature reads.
  int dim_of(int feature) const { return table(table_of(feature)).dim; }
  /// The first of a feature's columns in the output of a fixed batch, where features lie side by side in their order.
  std::int64_t column_of(int feature) const {
    return feature == feature_count() ? total_dim() : Span(contents_->features)[feature].first_column;
  }
  /// The columns of one bag's output: `dim_of(feature)`, times the `max_length` of a Sequence within a PerFeature.
  std::int64_t columns_of(int feature) const { return column_of(feature + 1) - column_of(feature); }
  /// The columns of all features added up, which is the number of columns in the output of a fixed batch.
  std::int64_t total_dim() const { return contents_->total_dim; }
  /// The width of the narrowest table.
  int min_dim() const { return contents_->min_dim; }
  /// The width of the widest table.
  int max_dim() const { return contents_->max_dim; }
  /// Whether any table has `keys`.
  bool has_keys() const { return contents_->has_keys; }
  /// Whether any table's placement is Placement::cached.
  bool has_caches() const { return contents_->has_caches; }
  /// The rows of all tables before this one. `table` may be `table_count()`.
  std::int64_t rows_before(int table) const { return Span(contents_->before)[table].rows; }
  /// The weights of all tables before this one, and so its start in a dense gradient. `table` may be `table_count()`.
  std::int64_t weights_before(int table) const { return Span(contents_->before)[table].weights; }
  /// The features that read a table, in rising order.
  Span<const int> features_of(int table) const {
    const auto* own = contents_->before.data() + table;
    return {contents_->table_features.data() + own->features, own[1].features - own->features};
  }
  /// Equal for layouts with the same sizes, padding rows, features and poolings. It may change between releases.
  std::uint64_t fingerprint() const { return contents_->shape + contents_->capacities; }

 private:
  friend detail::Access;

  /// Shared, so that emptying an owner allocates nothing, and never destroyed, so that a static owner can be moved.
  TBE_DETAIL_OUT_OF_LINE static const std::shared_ptr<detail::LayoutBody>& no_tables() {
    static const Layout* const none = new Layout(std::vector<Table>{});
    return none->contents_;
  }

  template <class Matches>
  static int find(int count, const Matches& matches) {
    int found = -1;
    for (int index = 0; index < count; ++index)
      if (matches(index) && std::exchange(found, index) >= 0) return -1;
    return found;
  }

  template <class Integer>
  static std::vector<int> to_ints(const std::vector<Integer>& values) {
    std::vector<int> ints(values.size());
    std::transform(values.begin(), values.end(), ints.begin(), detail::saturate<int, Integer>);
    return ints;
  }

  std::shared_ptr<detail::LayoutBody> contents_;  // Only a layout that shares it with no other may change it.
};

namespace detail {

inline const LayoutBody& body_of(const Layout& layout) { return *Access::contents(layout); }

/// Whether the features have been given poolings. Otherwise each has the first policy of a call's list.
inline bool names_poolings(const Layout& layout) { return !body_of(layout).uses.empty(); }

/// A layout with no tables, whose `status()` is `error`.
TBE_DETAIL_COLD inline Layout failed_layout(const Status& error) {
  Layout failed(std::vector<Table>{});
  Access::contents(failed)->status = error;
  return failed;
}

/// The tables of a good `layout`, with other features.
TBE_DETAIL_OUT_OF_LINE inline Layout with_features(Layout layout, std::vector<Feature> features) {
  Access::contents(layout) = std::make_shared<LayoutBody>(std::vector<Table>(layout.tables()), std::move(features));
  return layout;
}

inline Status check_table_number(const Layout& layout, std::int64_t table) {
  if (table >= 0 && table < layout.table_count()) return {};
  return invalid("there is no table {}: the layout has {}", table, layout.table_count());
}

inline Status check_feature_number(const Layout& layout, std::int64_t feature) {
  if (feature >= 0 && feature < layout.feature_count()) return {};
  return invalid("there is no feature {}: the layout has {}", feature, layout.feature_count());
}

}  // namespace detail

/// Returns the same layout with a name for each feature, which files keep. Features that share a table need them to be
/// found. If the names are not as many as the features, the result has no tables and says why in `status()`.
TBE_DETAIL_COLD inline Layout with_feature_names(const Layout& layout, const std::vector<std::string>& names) {
  if (!layout.status().ok()) return layout;
  std::vector<detail::Feature> features = detail::body_of(layout).features;
  if (names.size() != features.size())
    return detail::failed_layout(
        detail::invalid("the layout has {} features, but there are {} names", features.size(), names.size()));
  for (std::size_t feature = 0; feature < names.size(); ++feature) features[feature].name = names[feature];
  return detail::with_features(layout, std::move(features));
}

TBE_NAMESPACE_END
