// The update under a PerTable list. Each type of optimizer has launches of its own, and so its own count of registers.
// The settings travel as the kernels' arguments: they need no memory on the device, and a graph captures them.
#pragma once

#include "../../../policies/per_table.hpp"
#include "update.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The sinks of those tables, in a stretch of the layout, whose optimizer has this type.
template <class emb_t, class Optimizer>
class StepSomeTables {
 public:
  static constexpr int chunk = StepTables<emb_t, Optimizer>::chunk;
  static constexpr int rows_held = StepTables<emb_t, Optimizer>::rows_held;

  StepSomeTables(const TableList& tables, float first_rate) : tables_(tables), first_rate_(first_rate) {}

  bool empty() const { return count_ == 0; }

  /// Takes a table after those that it has, unless there is no room. Neighbours with equal settings share them.
  bool add(int table, const Optimizer& optimizer) {
    if (empty()) first_table_ = table;
    if (table - first_table_ >= most_tables) return false;
    const auto* bytes = reinterpret_cast<const unsigned char*>(&optimizer);
    if (empty() || std::memcmp(settings_[count_ - 1], bytes, sizeof optimizer) != 0) {
      if (count_ == most_settings) return false;
      std::memcpy(settings_[count_++], bytes, sizeof optimizer);
    }
    places_[table - first_table_] = static_cast<std::uint8_t>(count_);
    return true;
  }

  /// Passes over a table with another type of optimizer.
  template <class Other>
  bool add(int /*table*/, const Other& /*optimizer*/) {
    return true;
  }

  TBE_HOST_DEVICE bool covers(int table) const {
    return static_cast<unsigned>(table - first_table_) < unsigned{most_tables} && places_[table - first_table_] != 0;
  }

  TBE_DETAIL_DEVICE bool wants(int table) const { return covers(table) && !is_frozen(*tables_.step, table); }

  TBE_DETAIL_DEVICE StepRows<emb_t, Optimizer> open(int table) const {
    const auto& own = *reinterpret_cast<const Optimizer*>(settings_[places_[table - first_table_] - 1]);
    return {tables_, tables_.tables[table], {own, tables_, table, rate_ratio(static_cast<float>(own.lr), first_rate_)}};
  }

 private:
  // A kernel's arguments may take 4 KiB in all.
  static constexpr int most_tables = 512;
  static constexpr int most_settings = min(max(static_cast<int>(2048 / sizeof(Optimizer)), 1), 255);

  TableList tables_;
  float first_rate_;
  int first_table_ = 0;
  int count_ = 0;
  std::uint8_t places_[most_tables]{};  // Of each table's settings, counted from 1.
  alignas(Optimizer) unsigned char settings_[most_settings][sizeof(Optimizer)]{};
};

/// The sinks of all tables. They stay on the host, which deals them out by type.
template <class emb_t, class... Optimizers>
struct StepTables<emb_t, PerTable<Optimizers...>> {
  TableList tables;
  const PerTable<Optimizers...>& list;
};

template <class grad_t, class emb_t, class... Optimizers, class Tuning>
Status reduce_runs(const Layout& layout, const Summing<grad_t>& job,
                   const StepTables<emb_t, PerTable<Optimizers...>>& sinks, const Queue<Tuning>& queue) {
  Status status;
  OptimizerList<PerTable<Optimizers...>>::each_type([&](auto type) {
    for (int table = 0; table < layout.table_count() && status.ok();) {
      StepSomeTables<emb_t, typename decltype(type)::type> some(sinks.tables, sinks.list.lr());
      const auto fits = [&](const auto& own) { return some.add(table, own); };
      while (table < sinks.list.size() && with_optimizer(sinks.list, table, fits)) ++table;
      if (!some.empty()) status = reduce_runs(layout, job, some, queue);
    }
  });
  return status;
}

TBE_CUDA_NAMESPACE_END
