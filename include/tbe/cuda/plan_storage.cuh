// What a plan is on CUDA.
//
// Every position of the indices is an *entry*, spare capacity included. Entries are sorted by table and row, those that
// name no row last; equal rows make a *run*. So no size of a launch depends on data that is on the device.
#pragma once

#include <cstdint>

#include "../core/carver.hpp"
#include "../core/layout.hpp"
#include "../core/pieces.hpp"
#include "../core/plan.hpp"
#include "../core/records.hpp"
#include "abi.cuh"

TBE_CUDA_NAMESPACE_BEGIN

inline constexpr std::int32_t least_piece = 64;

/// Where a gradient's row starts: at element `row * stride + column`. The stride is not known when planning. A flat
/// gradient is taken for a matrix with the widest stride.
struct alignas(8) Place {
  std::uint32_t column;
  std::uint32_t row;

  static constexpr std::uint32_t flat_stride = 1U << 31;

  TBE_DETAIL_DEVICE static Place of(std::int64_t element) {
    return {static_cast<std::uint32_t>(element) % flat_stride, static_cast<std::uint32_t>(element >> 31)};
  }
};

/// A part of a long run.
struct Piece {
  std::int32_t begin;
  std::int32_t end;
  std::int32_t table;
};

/// Cleared to zeros when a plan starts.
struct PlanSummary {
  FaultRecord verdict;
  std::int32_t pieces;
};

struct PlanArrays {
  PlanSummary* summary;
  Place* places;
  float* scales;          // Only in a scaled plan.
  std::int32_t* lengths;  // Of the run that starts at this entry; otherwise 0.
  std::int32_t* tables;   // Only where a run starts.
  std::uint32_t* rows;    // Likewise.
  Piece* pieces;          // In no order.

  PlanArrays(Carver& carver, const Layout& /*layout*/, const Capacity& capacity)
      : summary(carver.take<PlanSummary>(1)),
        places(carver.take<Place>(capacity.indices)),
        scales(carver.take<float>(capacity.indices)),
        lengths(carver.take<std::int32_t>(capacity.indices)),
        tables(carver.take<std::int32_t>(capacity.indices)),
        rows(carver.take<std::uint32_t>(capacity.indices)),
        pieces(carver.take<Piece>(capacity.indices / least_piece)) {}
};

TBE_CUDA_NAMESPACE_END
