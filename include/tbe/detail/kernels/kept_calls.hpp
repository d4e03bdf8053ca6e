// The calls on a gradient that is *kept*: held as a plan and the output's gradient, which say all that its rows would.
//
// Keys and GPUs need a list of its entries too. That is an *unwritten* SparseGradient: a compact one with no values,
// whose `starts` name the runs of the plan.
#pragma once

#include "../../core/sparse_gradient.hpp"
#include "calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The values of an unwritten gradient. No real matrix has this stride.
inline constexpr std::int64_t unwritten_stride = INT64_MIN;
TBE_HOST_DEVICE bool is_unwritten(const SparseGradient& gradient) { return gradient.values.stride == unwritten_stride; }

/// Stands in `starts` for an entry that is all zeros.
inline constexpr std::int32_t zero_run = INT32_MAX;

/// The gradient of one batch. What its plan and its values hold is the device's own affair.
struct KeptPart {
  Span<std::byte> memory;  // All that the rest lies in.
  Span<std::byte> plan;
  Span<std::byte> values;
  SparseGradient entries;  // Optional.
  PlanHeader header;
  float factor = 1;  // A GPU has it among the values, and here only whether it may be other than 1.
};

/// Each row is the sum of its rows in the parts, in their order, times `factor`. So it has the bits that writing out
/// each part, scaling it and merging them would give.
struct KeptSum {
  static constexpr std::size_t most_parts = 16;

  Span<const KeptPart> parts;
  const void* functions = nullptr;   // The device's own, so that only a program which keeps a gradient compiles them.
  const KeptPart* merged = nullptr;  // On a GPU: the plan and the entries of a merge of the parts.
  float factor = 1;                  // As in KeptPart.
  bool is_finite = false;            // A norm has shown that.

  const KeptPart& whole() const { return merged != nullptr ? *merged : parts[0]; }
};

struct Summands : Span<const SparseGradient> {
  Summands(Span<const SparseGradient> arrays, const KeptSum* values = nullptr) : Span(arrays), kept(values) {}

  const KeptSum* kept;  // If it is set, the gradients are the entries of its parts.
};

/// Fills `part`, which has the header of the reduction and may have its plan already.
template <class grad_t>
struct KeepCall {
  Reduction<grad_t> reduction;
  const KeptPart* part;
  const void** functions;
};

/// Copies a part to one that has the same header.
struct CopyKeptCall {
  const KeptPart* from;
  const KeptPart* to;
};

/// On the CPU, writes the rows out after all.
struct WriteKeptCall {
  const KeptSum* sum;
  SparseGradient result;
  Span<std::byte> scratch;
};

TBE_DETAIL_NAMESPACE_END
