// Random initial values.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../calls.hpp"
#include "../../rows/initial_values.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "in_place.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class emb_t>
TBE_DETAIL_INLINE void initialize_rows(const InitializeCall<emb_t> call, Range rows) {
  const TableInfo& table = call.tables.tables[call.table];
  const TableRandom random(call.seed, 0, table);
  const int dim = table.dim;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const RowRandom bits = random.row(row);
    auto* weights = table.row<emb_t>(row);
    write_initial_values(Span<emb_t>(weights, dim), call.sampler, bits);
    if (table.resolver.ids.is_padding(row)) std::fill_n(weights, dim, emb_t{});
  }
}

template <class emb_t, class Tuning>
Status run(const Layout& /*layout*/, const InitializeCall<emb_t>& call, const Context<Tuning>& context) {
  const TableInfo& table = call.tables.tables[call.table];
  const std::int64_t tasks = context.team.tasks_for(table.rows() * table.dim * std::int64_t{sizeof(emb_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range rows = Range{0, table.rows()}.share(task, tasks);
    // For the fused multiply-add of the normal distributions, which is otherwise a call.
    context.run_loops([&]() TBE_DETAIL_INLINE_LAMBDA { initialize_rows(call, rows); });
  });
  return {};
}

template <class emb_t, class Tuning>
Status run(const DrawCall<emb_t>& call, const Context<Tuning>& context) {
  in_shares(size_of(call.rows.ids), call.rows.values.size, context, [&](Range share) TBE_DETAIL_INLINE_LAMBDA {
    for (std::int64_t entry = share.begin; entry < share.end; ++entry) call.draw(entry, OneLane{});
  });
  return {};
}

TBE_CPU_NAMESPACE_END
