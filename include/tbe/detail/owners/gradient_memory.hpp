// The memory of a GradientBuffer, and how much of it a gradient is given.
#pragma once

#include <cstdint>
#include <optional>

#include "../../core/config.hpp"
#include "../../core/sparse_gradient.hpp"
#include "../../ops/sparse.hpp"
#include "../arena.hpp"
#include "buffer.hpp"
#include "memory_source.hpp"
#include "queues.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct GradientArrays : SparseGradient {
  GradientArrays(Arena& arena, std::int64_t entries, Shape shape, std::int64_t start_count)
      : SparseGradient{{arena.take<std::int32_t>(entries), entries},
                       {arena.take<std::int64_t>(entries), entries},
                       {arena.take<float>(shape.rows * shape.cols), shape.rows, shape.cols},
                       arena.take<std::int32_t>(1),
                       {arena.take<std::int64_t>(start_count), start_count}} {}
};

class GradientMemory {
 public:
  GradientMemory() = default;
  explicit GradientMemory(Compact form) : compact_(form) {}

  const SparseGradient& view() const { return view_; }
  void forget() { view_ = {}; }

  /// Makes room for the gradient of the workspace's plan.
  template <class emb_t, class Device>
  Status fit_plan(const TableSet<emb_t>& tables, const Workspace& workspace, const MemorySource& source,
                  const Device& device) {
    const Layout& layout = tables.layout();
    const std::int64_t ids = workspace.plan.capacity().indices;
    const std::int64_t entries = most_entries(layout, ids);
    std::int64_t floats = compact_ ? most_floats(layout, entries) : 0;
    // Only the plan knows which tables the ids are in. It is asked if the worst case is costly, and has no room yet.
    if (Device::has_data && compact_ && compact_->floats == 0 && floats > max(room_, ids * spare_floats)) {
      if (!QueuesOf<Device>::capturing(device)) {
        auto* counted = Arena(workspace.scratch.bytes()).take<std::int64_t>(1);
        std::int64_t needed = 0;
        TBE_DETAIL_TRY(ops::count_floats(tables, workspace.plan, counted, device));
        TBE_DETAIL_TRY(device.copy(&needed, counted, sizeof needed));
        // With half as much again, so that batches of different sizes settle at once.
        floats = needed > room_ ? min(floats, needed + needed / 2) : room_;
      } else if (room_ != 0) {
        floats = room_;
      }
    }
    return resize(layout, entries, floats, source);
  }

  /// Makes room for the sum of gradients, which has no more floats than they have.
  Status fit_sum(const Layout& layout, Span<const SparseGradient> gradients, const MemorySource& source) {
    TBE_DETAIL_TRY(check_count("entries of a sparse gradient", entries_in(gradients), limits::indices));
    const std::int64_t entries = most_entries(layout, entries_in(gradients));
    return resize(layout, entries, compact_ ? min(most_floats(layout, entries), floats_in(layout, gradients)) : 0,
                  source);
  }

 private:
  /// An entry's table, row and start take 20 bytes. This many floats for each id keep that within 32.
  static constexpr std::int64_t spare_floats = 3;

  Status resize(const Layout& layout, std::int64_t entries, std::int64_t floats, const MemorySource& source) {
    if (compact_ && compact_->floats != 0) {
      TBE_DETAIL_TRY(check_count("floats of a compact gradient", compact_->floats, limits::weights));
      floats = min(floats, compact_->floats);
    }
    const Shape shape = compact_ ? Shape{1, floats} : Shape{entries, layout.max_dim()};
    const std::int64_t starts = compact_ ? entries : 0;
    TBE_DETAIL_TRY(storage_.reserve(bytes_for<GradientArrays>(entries, shape, starts), source, "a sparse gradient"));
    Arena arena(storage_.bytes());
    view_ = GradientArrays(arena, entries, shape, starts);
    room_ = max(room_, floats);
    return {};
  }

  std::optional<Compact> compact_;
  Buffer storage_;
  SparseGradient view_;
  std::int64_t room_ = 0;  // The most floats that a compact gradient has been given.
};

}  // namespace detail
TBE_NAMESPACE_END
