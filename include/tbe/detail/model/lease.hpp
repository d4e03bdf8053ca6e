// What one call of an owner holds while it runs: scratch from the one pool, and its turn at the keys and caches.
#pragma once

#include "../../core/fair_shared_mutex.hpp"
#include "plans.hpp"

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

  std::mutex lending;
  Place first;

  bool has_turns = false;  // The tables have keys or caches, which a prefetch changes.
  std::shared_ptr<PlanBoard> board;
  FairSharedMutex index;
  Fence changed;
};

template <class Device>
class Lease {
 public:
  const Device& device;

  Lease(Lender<Device>& lender, const Device& on)
      : device(on), lender_(lender), captured_(QueuesOf<Device>::capturing(on)) {
    if (captured_) ++capture_count;
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (place_ != nullptr || has_turn_) static_cast<void>(release());
    if (captured_) ++capture_count;
  }

  bool is_captured() const { return captured_; }

  /// The call's work then follows that of the last call that had the same workspace.
  Status borrow(Workspace*& workspace);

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
    if constexpr (!std::is_same_v<typename OverlapOf<Device>::type, NoOverlap>) {
      if (const std::optional<Device> side = device.side()) {
        TBE_DETAIL_TRY(take_place());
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

  Status wait(const Fence& fence) const { return captured_ ? Status{} : fence.wait(device); }
  Status record(Fence& fence) const { return captured_ ? Status{} : fence.record(device); }
  Status take_place();
  Status release();

  Lender<Device>& lender_;
  typename Lender<Device>::Place* place_ = nullptr;
  bool captured_;
  bool has_turn_ = false;  // Of any kind.
  bool reads_ = false;
  bool excludes_ = false;
};

/// The first that is free, so that a lone caller always gets what it has reserved.
template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::take_place() {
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
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::borrow(Workspace*& workspace) {
  TBE_DETAIL_TRY(take_place());
  workspace = &place_->workspace;
  return {};
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::read() {
  if (!lender_.has_turns || has_turn_) return {};
  if (!Device::on_host) TBE_DETAIL_TRY(take_place());
  lender_.index.lock_shared();
  has_turn_ = reads_ = true;
  return wait(lender_.changed);
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Lease<Device>::pause() {
  if (!lender_.has_turns || has_turn_) return {};
  lender_.board->turn.lock();
  has_turn_ = true;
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
  std::exchange(place_, nullptr)->lent = false;
  return status.ok() ? recorded : status;
}

TBE_DETAIL_NAMESPACE_END
