// The ServedLookup of one combination of types, through `ops/` on memory of exactly the tables' size.
#pragma once

#include <deque>

#include "../support/served.hpp"
#include "mirror.hpp"
#include "poolings.hpp"

namespace test {

template <class index_t, class Pooling, class value_t>
tbe::Status served_lookup(const ServedModel& model, const Input& input, Floats& output) {
  const auto device = make_device(model.spec);
  std::deque<Mirror<std::byte>> bytes;
  std::deque<Mirror<std::int32_t>> narrow;
  std::deque<Mirror<std::int64_t>> wide;
  std::vector<tbe::TableMemory<tbe::Quantized>> memory;
  for (const ServedTable& table : model.tables) {
    const tbe::RowEncoding& form = table.encoding;
    const auto rows = static_cast<std::int64_t>(table.rows.size()) / form.stride();
    Bytes placed(table.lead, 0xff);
    if (rows > 0)
      placed.insert(placed.end(), table.rows.begin(), table.rows.end() - (form.stride() - form.row_bytes()));
    memory.push_back({form.format,
                      {bytes.emplace_back(placed).span().data() + table.lead, rows, form.row_bytes(), form.stride()},
                      table.wide_remapping ? tbe::IntegerSpan(wide.emplace_back(table.remapping).span())
                                           : tbe::IntegerSpan(narrow.emplace_back(table.remapping).span()),
                      form.fp8});
  }
  const tbe::Layout layout = mixed_layout(model.layout, model.spec.poolings);
  tbe::TableSet<tbe::Quantized> tables(layout, bytes.emplace_back(tbe::ops::metadata_bytes(layout)).span());
  if (const tbe::Status status = tbe::ops::bind(tables, memory, device); !status.ok()) return status;

  MirroredBatch<index_t> mirrored(input);
  tbe::BagMap map(bytes.emplace_back(tbe::ops::map_bytes(layout, input.ranks)).span());
  if (input.ranks != 0) {
    tbe::check(tbe::ops::map_bags(layout, mirrored.batch.batch_sizes, map, device));
    mirrored.batch.map = &map;
  }
  const Mirror<value_t> values(output);
  const tbe::Status status = tbe::ops::forward<Pooling>(tables, mirrored.batch, values.span(), device);
  output = values.floats();
  return status.ok() ? tbe::ops::synchronize(tables, device) : status;
}

struct CompiledLookup {
  CompiledLookup(const Spec& spec, const ServedLookup& lookup) { served_lookups()[spec.name()] = lookup; }
};

}  // namespace test
