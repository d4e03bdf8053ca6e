// What one call of an owner holds while it runs: scratch from the one pool, and its turn at the keys and caches.
#pragma once

#include "../../core/fair_shared_mutex.hpp"
#include "graphs.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

struct NoOverlap {};

/// The `Overlap` of a device that has a side queue. A class that derives from such a device has none, since its side
/// device would lose what it overrides.
template <class Device, class = void>
struct OverlapOf {
  using type = NoOverlap;
};
template <class Device>
struct OverlapOf<Device,
                 std::enable_if_t<std::is_same_v<decltype(std::declval<const Device&>().side()), std::optional<Device>>,
                                  std::void_t<typename Device::Overlap>>> {
  using type = typename Device::Overlap;
};

template <class Device>
inline constexpr bool has_side_queue = !std::is_same_v<typename OverlapOf<Device>::type, NoOverlap>;

/// Stands for a member that only a device with queues needs.
struct Unneeded {
  template <class... Arguments>
  explicit Unneeded(const Arguments&... /*arguments*/) {}
};
template <class Device, class Member>
using WithQueues = std::conditional_t<has_queues<Device>, Member, Unneeded>;

/// What the calls of one owner share. It has as many workspaces as there have been calls at once that needed one.
template <class Device>
struct Lender {
  using Fence = typename QueuesOf<Device>::Fence;

  struct Place {
    Workspace workspace;
    Fence used;
    Fence read;  // After the last call here that read the keys or the caches.
    typename OverlapOf<Device>::type overlap;
    bool lent = false;  // These three are under `lending`.
    std::size_t bytes = 0;
    std::unique_ptr<Place> next;
  };

  MemorySource source;
  std::mutex lending;
  Place first;
  WithQueues<Device, std::optional<Graphs<Device>>> graphs;

  bool has_turns = false;  // The tables have keys or caches, which a prefetch changes.
  std::shared_ptr<PlanBoard> board;
  FairSharedMutex index;
  Fence changed;

  bool is_in_graphs() const {
    if constexpr (has_queues<Device>) return graphs->exist;
    return false;
  }
};

template <class Device>
class Lease {
 public:
  const Device& device;

  Lease(Lender<Device>& lender, const Device& on)
      : device(on), at_home_(lender.source.home()), lender_(lender), capture_(QueuesOf<Device>::capture_on(on)) {
    if (!is_captured()) return;
    ++capture_count;
    if constexpr (has_queues<Device>) {
      if (lender.graphs) lender.graphs->expect_capture();
    }
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (place_ != nullptr || has_turn_) static_cast<void>(release());
    if (is_captured()) ++capture_count;
  }

  bool is_captured() const { return has_queues<Device> && capture_ != no_capture; }

  /// The call's work then follows that of the last call that had the same workspace.
  Status borrow();
  Workspace& workspace() const { return apart_ != nullptr ? *apart_ : place_->workspace; }
  /// What the borrowed workspace grows from.
  const MemorySource& source() const {
    if constexpr (has_queues<Device>) {
      if (apart_ != nullptr) return lender_.graphs->source;
    }
    return lender_.source;
  }

  /// For a call that may run beside others, before it borrows. No fence orders a graph, so one that captures the call
  /// gets a workspace of its own.
  void keep_apart([[maybe_unused]] const LookupEnds& ends) {
    if constexpr (has_queues<Device>) {
      if (!is_captured()) return;
      const std::lock_guard<std::mutex> lock(lender_.lending);
      apart_ = &lender_.graphs->workspaces[ends];
      apart_bytes_ = apart_->size();
    }
  }

  // The three kinds of turn. Each does nothing for tables that have neither keys nor caches.

  /// Keeps prefetches from changing the keys or the caches, beside other calls that read them.
  Status read();
  /// Keeps prefetches from running at all, for a call that changes the tables.
  Status pause();
  /// For a prefetch, after `pause`: keeps out the calls that read, until `let_read`.
  Status exclude();
  Status let_read();

  /// Even a call that fails may have queued work.
  Status finish(const Status& status) {
    if (place_ == nullptr && !has_turn_) return status;
    const Status released = release();
    return status.ok() ? released : status;
  }

  /// Runs two jobs side by side on a device that has a side queue, and in turn on any other. The second takes the
  /// device to run on, and does not run if the first fails.
  template <class Original, class First, class Second>
  Status side_by_side(const Original& original, const First& first, const Second& second) {
    if constexpr (has_side_queue<Device>) {
      if (const std::optional<Device> side = device.side()) {
        TBE_DETAIL_TRY(borrow());
        TBE_DETAIL_TRY(place_->overlap.fork(device));
        const Status status = without_throwing([&] {
          TBE_DETAIL_TRY(first());
          return second(*side);
        });
        // Even after a failure, since a graph capture cannot end while a stream is forked.
        const Status joined = place_->overlap.join(device);
        return status.ok() ? joined : status;
      }
    }
    TBE_DETAIL_TRY(first());
    return second(original);
  }

 private:
  using Fence = typename Lender<Device>::Fence;

  Status wait(const Fence& fence) const { return fence.wait(device, capture_); }
  Status record(Fence& fence) const { return fence.record(device, capture_); }
  Status release();

  WithQueues<Device, AtHome> at_home_;
  Lender<Device>& lender_;
  Workspace* apart_ = nullptr;
  std::size_t apart_bytes_ = 0;  // When the call began.
  typename Lender<Device>::Place* place_ = nullptr;
  Capture capture_;
  bool has_turn_ = false;  // Of any kind.
  bool reads_ = false;
  bool excludes_ = false;
};

/// The first that is free, so that a lone caller always gets what it has reserved.
template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::borrow() {
  if (place_ != nullptr) return {};
  const std::lock_guard<std::mutex> lock(lender_.lending);
  auto* place = &lender_.first;
  for (; place->lent; place = place->next.get())
    if (place->next == nullptr) place->next = std::make_unique<typename Lender<Device>::Place>();
  place->lent = true;
  place_ = place;
  return wait(place->used);
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::read() {
  if (!lender_.has_turns || has_turn_) return {};
  if (!Device::on_host) TBE_DETAIL_TRY(borrow());
  lender_.index.lock_shared();
  has_turn_ = reads_ = true;
  return wait(lender_.changed);
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::pause() {
  if (!lender_.has_turns || has_turn_) return {};
  lender_.board->turn.lock();
  has_turn_ = true;
  if constexpr (has_queues<Device>) {
    if (is_captured()) TBE_DETAIL_TRY(lender_.graphs->open_seats(*lender_.board));
  }
  return wait(lender_.changed);
}

template <class Device>
Status Lease<Device>::exclude() {
  lender_.index.lock();
  excludes_ = true;
  const std::lock_guard<std::mutex> lock(lender_.lending);
  for (const auto* place = &lender_.first; place != nullptr; place = place->next.get())
    TBE_DETAIL_TRY(wait(place->read));
  return {};
}

template <class Device>
Status Lease<Device>::let_read() {
  const Status recorded = record(lender_.changed);
  if (std::exchange(excludes_, false)) lender_.index.unlock();
  return recorded;
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::release() {
  Status status;
  if (std::exchange(has_turn_, false)) {
    status = !reads_ ? let_read() : (place_ == nullptr ? Status{} : record(place_->read));
    reads_ ? lender_.index.unlock_shared() : lender_.board->turn.unlock();
  }
  if (place_ == nullptr) return status;
  const Status recorded = record(place_->used);
  const std::lock_guard<std::mutex> lock(lender_.lending);
  place_->bytes = place_->workspace.size();
  if constexpr (has_queues<Device>) {
    if (apart_ != nullptr) lender_.graphs->workspace_bytes += apart_->size() - apart_bytes_;
  }
  std::exchange(place_, nullptr)->lent = false;
  return status.ok() ? recorded : status;
}

TBE_DETAIL_NAMESPACE_END
