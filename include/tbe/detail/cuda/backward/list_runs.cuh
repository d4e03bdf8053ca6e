// What every plan has in common: its arrays as a sort, and the list of its runs once that is done.
#pragma once

#include "../../kernels/calls.hpp"
#include "../sort.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What the kernels of a plan share.
struct Planning {
  TableList tables;
  PlanArrays plan;
  PlanScratch scratch;
  PlaceFormat format;
  bool scaled;
  /// By row, within each table. Its arrays are the rows, the places, their high words if any, and the scales if any.
  Sort sort;

  Planning(const Layout& layout, const TableList& list, const PlanHeader& header, Arena& storage, Arena& spare)
      : tables(list),
        plan(storage, layout, header.capacity),
        scratch(spare, layout, header.capacity),
        format(layout, header),
        scaled(header.scaled),
        sort{{{plan.rows, plan.places, format.wide ? plan.high_places : plan.scales, plan.scales},
              {scratch.spare_rows, scratch.spare_places, reinterpret_cast<std::uint32_t*>(plan.lengths),
               reinterpret_cast<std::uint32_t*>(plan.tables)}},
             2 + (format.wide ? 1 : 0) + (scaled ? 1 : 0),
             scratch.segments,
             layout.table_count(),
             static_cast<unsigned>(header.capacity.indices),
             passes_for(most_rows(layout, header.most_rows)),
             reinterpret_cast<std::uint32_t*>(scratch.for_sort.data())} {}

 private:
  static std::uint32_t most_rows(const Layout& layout, std::int64_t most) {
    for (const Table& table : layout.tables()) most = max(most, table.rows);
    return static_cast<std::uint32_t>(most);
  }
};

/// Most runs are short, so the search for the end first doubles its step.
TBE_DETAIL_DEVICE std::int32_t run_length(const std::uint32_t* rows, unsigned left) {
  unsigned step = 1;
  while (step < left && rows[step] == rows[0]) step *= 2;
  return static_cast<std::int32_t>(
      first_where(step / 2 + 1, min(step, left), [&](unsigned i) { return rows[i] != rows[0]; }));
}

TBE_DETAIL_DEVICE void list_pieces(const Planning& job, PieceTask task, int dim) {
  const Pieces pieces(task.run_begin, task.run_length, Pieces::shortest(least_piece, dim));
  if (TBE_DETAIL_LIKELY(pieces.count == 0)) return;
  const std::int32_t chunks = pieces.count * divide_up(dim, PieceTask::chunk);
  unsigned number = atomicAdd(&job.plan.summary->piece_tasks, static_cast<unsigned>(divide_up(chunks, warp_size)));
  // Bad offsets leave rows unwritten, and their runs may overlap and overfill the list.
#pragma unroll 1
  for (; task.first_chunk < chunks && number < job.sort.count / least_piece; task.first_chunk += warp_size)
    job.plan.piece_tasks[number++] = task;
}

/// A block lists the runs that start in a tile of the sorted entries.
TBE_DETAIL_DEVICE void list_tile(const Planning& job, const Tile& tile) {
  const PlanArrays& plan = job.plan;
  const std::uint32_t rows = job.tables.tables[tile.segment].resolver.ids.rows;
  const int dim = job.tables.tables[tile.segment].dim;
#pragma unroll 1
  for (unsigned entry = tile.begin + threadIdx.x; entry < tile.begin + tile.count(); entry += blockDim.x) {
    const std::uint32_t row = plan.rows[entry];
    const bool starts_run =
        plan.rows[entry - (entry == tile.segment_begin ? 0 : 1)] != row || entry == tile.segment_begin;
    const std::int32_t length = starts_run && row < rows ? run_length(plan.rows + entry, tile.segment_end - entry) : 0;
    plan.lengths[entry] = length;
    plan.tables[entry] = tile.segment;
    list_pieces(job, {tile.segment, static_cast<std::int32_t>(entry), length, 0}, dim);
  }
}

/// No run starts in the capacity that the bags leave unused.
TBE_DETAIL_DEVICE void clear_spare_entries(const Planning& job) {
  const unsigned used = job.sort.segments[job.sort.segment_count].begin;
  for_each_thread(job.sort.count - used, [&](unsigned spare) { job.plan.lengths[used + spare] = 0; });
}

template <unsigned tile_size>
TBE_DETAIL_KERNEL void list_runs(const TBE_DETAIL_IN_PLACE Planning job) {
  clear_spare_entries(job);
  const Tile tile = job.sort.tile(blockIdx.x, tile_size);
  if (!tile.empty()) list_tile(job, tile);
}

template <class Tuning>
Status list_all_runs(const Planning& job, const Queue<Tuning>& queue) {
  constexpr int threads = threads_of<Tuning, typename Tuning::Plan>;
  constexpr unsigned tile_size = Tuning::Plan::items_per_warp * (threads / warp_size);
  return queue.launch(list_runs<tile_size>, job.sort.tile_count(tile_size), job, threads);
}

TBE_CUDA_NAMESPACE_END
