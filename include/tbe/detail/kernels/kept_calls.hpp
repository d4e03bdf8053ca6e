// The calls on a gradient that is *kept*: held as a plan and the output's gradient, which say all that its rows would.
#pragma once

#include "../../core/sparse_gradient.hpp"
#include "calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The gradient of one batch. What its memory holds is the device's own affair.
struct KeptPart {
  Span<std::byte> plan;
  Span<std::byte> values;
  Capacity capacity;
  bool scaled = false;  // As in PlanHeader.
  float factor = 1;
};

/// Each row is the sum of its rows in the parts, in their order, times `factor`. So it has the bits that writing out
/// each part, scaling it and merging them would give.
struct KeptSum {
  static constexpr std::size_t most_parts = 16;

  Span<const KeptPart> parts;
  float factor = 1;
  bool is_list = false;             // Its parts are gradients of their own, which an update is to add up.
  bool is_finite = false;           // A norm has shown that.
  const void* functions = nullptr;  // The device's own, so that only a program which keeps a gradient compiles them.
};

/// Fills `part`, whose plan is that of the reduction.
template <class grad_t>
struct KeepCall {
  Reduction<grad_t> reduction;
  const KeptPart* part;
  const void** functions;
};

/// Writes the rows out after all.
struct WriteKeptCall {
  const KeptSum* sum;
  SparseGradient result;
  Span<std::byte> scratch;
};

TBE_DETAIL_NAMESPACE_END
