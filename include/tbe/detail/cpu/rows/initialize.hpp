// Random initial values.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../calls.hpp"
#include "../../update/random.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class emb_t>
TBE_DETAIL_FEWER_PASSES void initialize_rows(const UniformCall<emb_t> call, Range rows) {
  const TableInfo& table = call.tables.tables[call.table];
  const TableRandom random(call.seed, 0, table);
  const int dim = table.dim;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const RowRandom bits = random.row(row);
    auto* weights = table.row<emb_t>(row);
    for (int column = 0; column < dim; ++column) weights[column] = initial_value(call, bits, column);
    if (table.resolver.ids.is_padding(row)) std::fill_n(weights, dim, emb_t{});
  }
}

template <class emb_t, class Tuning>
Status run(const Layout& /*layout*/, const UniformCall<emb_t>& call, const Context<Tuning>& context) {
  const TableInfo& table = call.tables.tables[call.table];
  const std::int64_t tasks = context.team.tasks_for(table.rows() * table.dim * std::int64_t{sizeof(emb_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    initialize_rows(call, Range{0, table.rows()}.share(task, tasks));
  });
  return {};
}

TBE_CPU_NAMESPACE_END
