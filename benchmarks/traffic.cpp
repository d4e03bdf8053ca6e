#include "traffic.hpp"

#include <algorithm>

namespace bench {
namespace {

constexpr std::size_t cache_line = 64;

/// Calls `touch` on a byte of each cache line of each row. `lines` is 0 unless rows are that many whole lines.
template <std::size_t lines, class Touch>
void walk_lines(const TableBytes table, const std::vector<std::int64_t>& rows, const Prefetch prefetch, Touch touch) {
  const std::size_t row_bytes = lines != 0 ? lines * cache_line : table.row_bytes;
  const std::size_t count = rows.size();
  const auto row_at = [&, data = rows.data()](std::size_t i) {
    return reinterpret_cast<std::uint8_t*>(table.data) +
           static_cast<std::size_t>(data[std::min(i, count - 1)]) * row_bytes;
  };
  constexpr std::size_t block = 32;
  for (std::size_t first = 0; first < count; first += block) {
    for (std::size_t i = 0; prefetch.in_bursts && i < block; ++i)
      __builtin_prefetch(row_at(first + prefetch.rows_ahead + i));
    for (std::size_t i = first; i < std::min(first + block, count); ++i) {
      std::uint8_t* row = row_at(i);
      const std::uint8_t* next = row_at(i + prefetch.rows_ahead);
      for (std::size_t byte = 0; byte < row_bytes; byte += cache_line) {
        __builtin_prefetch(next + byte);
        touch(row[byte]);
      }
      if (lines != 0) continue;
      __builtin_prefetch(next + row_bytes - 1);
      touch(row[row_bytes - 1]);
    }
  }
}

template <class Touch>
void walk(const TableBytes& table, const std::vector<std::int64_t>& rows, const Prefetch& prefetch, Touch touch) {
  switch (table.row_bytes) {
    case cache_line:
      return walk_lines<1>(table, rows, prefetch, touch);
    case 4 * cache_line:
      return walk_lines<4>(table, rows, prefetch, touch);
    case 8 * cache_line:
      return walk_lines<8>(table, rows, prefetch, touch);
    default:
      return walk_lines<0>(table, rows, prefetch, touch);
  }
}

}  // namespace

Traffic::Traffic(Trainer& trainer) {
  for (const HostBatch& batch : trainer.batches) {
    std::vector<TableRows>& tables = batches_.emplace_back();
    auto offset = batch.offsets.begin();
    for (const Feature& feature : trainer.workload.features) {
      const std::vector<std::int64_t> ids(batch.indices.begin() + offset[0],
                                          batch.indices.begin() + offset[feature.batch_size]);
      offset += feature.batch_size;
      TableRows rows{trainer.table_bytes(static_cast<int>(tables.size())), ids, ids};
      std::sort(rows.distinct.begin(), rows.distinct.end());
      rows.distinct.erase(std::unique(rows.distinct.begin(), rows.distinct.end()), rows.distinct.end());
      lookups_ += static_cast<double>(ids.size()) / batch_count;
      forward_bytes_ += static_cast<double>(ids.size() * rows.table.row_bytes) / batch_count;
      backward_bytes_ += static_cast<double>(2 * rows.distinct.size() * rows.table.row_bytes) / batch_count;
      tables.push_back(std::move(rows));
    }
  }
  forward_bytes_ += static_cast<double>(trainer.output_bytes());
  backward_bytes_ += static_cast<double>(trainer.output_bytes());
}

void Traffic::gather(int batch, const Prefetch& prefetch) const {
  for (const TableRows& rows : batches_[static_cast<std::size_t>(batch % batch_count)]) {
    walk(rows.table, rows.looked_up, prefetch, [](const volatile std::uint8_t& byte) { static_cast<void>(+byte); });
  }
}

void Traffic::rewrite(int batch, const Prefetch& prefetch) const {
  for (const TableRows& rows : batches_[static_cast<std::size_t>(batch % batch_count)]) {
    walk(rows.table, rows.distinct, prefetch, [](volatile std::uint8_t& byte) { byte = +byte; });
  }
}

}  // namespace bench
