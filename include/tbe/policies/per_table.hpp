// An optimizer for each table.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "../core/span.hpp"
#include "detail/optimizer_traits.hpp"

TBE_NAMESPACE_BEGIN

/// A list with an optimizer for each table, which stands wherever one optimizer can. Each table has its own settings
/// and only its own state. The list is immutable, and cheap to copy.
///
///     using Optimizers = tbe::PerTable<tbe::RowwiseAdagrad, tbe::Adam>;
///     Optimizers three_tables{adagrad, adam, adagrad};
///
/// @tparam Optimizers The types that the entries may have, in any order.
template <class... Optimizers>
class PerTable {
  static_assert(sizeof...(Optimizers) > 0, "tbe: PerTable needs at least one type of optimizer");

  template <class T>
  static constexpr bool is_entry = (std::is_same_v<T, std::variant<Optimizers...>> || ... ||
                                    std::is_same_v<T, Optimizers>);

 public:
  using Entry = std::variant<Optimizers...>;  ///< The optimizer of one table.

  /// Takes one optimizer for each table, in the order of the layout.
  template <class... Given, std::enable_if_t<(is_entry<Given> && ...), int> = 0>
  PerTable(const Given&... optimizers) : PerTable(std::vector<Entry>{entry_of(optimizers)...}) {}

  /// Takes a list that was built at run time, whose elements are Entry or any one of the types.
  template <class Given, std::enable_if_t<is_entry<Given>, int> = 0>
  PerTable(const std::vector<Given>& optimizers) {
    std::vector<Entry> entries;
    entries.reserve(optimizers.size());
    for (const Given& optimizer : optimizers) entries.push_back(entry_of(optimizer));
    entries_ = std::make_shared<const std::vector<Entry>>(std::move(entries));
    for (int table = 0; table < size() && lr_ == 0; ++table) lr_ = detail::own_rate(*this, table);
  }

  /// Shares the other list's entries. There is no move, which would leave a list without any.
  PerTable(const PerTable&) = default;
  /// Shares the other list's entries.
  PerTable& operator=(const PerTable&) = default;

  /// The number of tables.
  int size() const { return static_cast<int>(entries_->size()); }
  /// The optimizer of the table at this place in the layout. It does not check `table`.
  const Entry& operator[](int table) const { return Span(*entries_)[table]; }

  /// The first rate of the step record: the `lr` of table 0 or, if that is 0, the first `lr` that is not.
  float lr() const { return lr_; }
  /// A table's first rate factor: its own `lr` divided by `lr()`, or 1 if every `lr` is 0.
  float rate_factor(int table) const { return detail::rate_ratio(detail::own_rate(*this, table), lr_); }

 private:
  /// By place, so that a type may be named twice.
  template <class Given, std::size_t place = 0>
  static Entry entry_of(const Given& optimizer) {
    if constexpr (std::is_same_v<Given, Entry>) {
      return optimizer;
    } else if constexpr (std::is_same_v<Given, std::variant_alternative_t<place, Entry>>) {
      return Entry(std::in_place_index<place>, optimizer);
    } else {
      return entry_of<Given, place + 1>(optimizer);
    }
  }

  std::shared_ptr<const std::vector<Entry>> entries_;
  float lr_ = 0;
};

namespace detail {

template <class First, class... Others, class Body>
void each_distinct(const Body& body) {
  if constexpr (!(std::is_same_v<First, Others> || ...)) body(TypeTag<First>{});
  if constexpr (sizeof...(Others) != 0) each_distinct<Others...>(body);
}

template <class... Optimizers>
struct OptimizerList<PerTable<Optimizers...>> {
  static constexpr bool per_table = true;

  /// Calls `body` with a TypeTag for each type, and only once for a type that is named twice.
  template <class Body>
  static void each_type(const Body& body) {
    each_distinct<Optimizers...>(body);
  }

  template <std::size_t place = 0, class Body>
  static auto visit(const PerTable<Optimizers...>& list, int table, const Body& body) {
    const auto* optimizer = std::get_if<place>(&list[table]);
    if constexpr (place + 1 < sizeof...(Optimizers)) {
      if (optimizer == nullptr) return visit<place + 1>(list, table, body);
    } else {
      if (optimizer == nullptr) __builtin_unreachable();
    }
    return body(*optimizer);
  }
};

}  // namespace detail
TBE_NAMESPACE_END
