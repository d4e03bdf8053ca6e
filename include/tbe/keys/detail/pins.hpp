// Which prefetched plans are live, on the host. No row of theirs is evicted, from a keyed table or from a cache.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "../../cache/slots.hpp"
#include "../../core/config.hpp"
#include "calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Calls with the same one run in the order in which they are made: it stands for a stream, or else for a thread.
using QueueId = const void*;

template <class Device, class = void>
inline constexpr bool has_stream = false;
template <class Device>
inline constexpr bool has_stream<Device, std::void_t<decltype(QueueId{std::declval<const Device&>().stream()})>> = true;

template <class Device>
QueueId queue_of([[maybe_unused]] const Device& device) {
  if constexpr (has_stream<Device>) {
    return device.stream();
  } else {
    static thread_local const char marker = 0;
    return &marker;
  }
}

using PlanMemory = std::array<std::shared_ptr<const void>, 2>;

/// What one plan holds on to.
struct PlanPins {
  KeySource rows;
  CacheSlots slots;
  PlanMemory storage;  // What those two refer to.
};

/// The same of several plans.
struct Pinned {
  std::vector<KeySource> rows;
  std::vector<CacheSlots> slots;
  std::vector<PlanMemory> storage;

  void clear() {
    rows.clear();
    slots.clear();
    storage.clear();
  }
};

/// A plan's backward ends its pins. But a prefetch on another queue may run beside that backward, and what it evicts
/// must not depend on which is first. For such a prefetch the pins last until the plan's buffer is reused or dropped.
class PinBoard {
 public:
  using Ticket = std::uint64_t;

  /// Returns `evict(pinned)`, with every plan that a call on `queue` must leave. A call that is `alone` runs after all
  /// earlier ones. One such call runs at a time, and a plan that is dropped meanwhile keeps its memory until the end.
  template <class Evict>
  Status with_pinned(QueueId queue, bool alone, const Evict& evict) {
    list_pinned(queue, alone);
    const Status status = evict(std::as_const(pinned_));
    pinned_.clear();
    return status;
  }

  TBE_DETAIL_OUT_OF_LINE Ticket add(const PlanPins& pins) {
    const std::lock_guard<std::mutex> lock(turn_);
    entries_.push_back({++last_ticket_, pins});
    return last_ticket_;
  }

  /// Makes room for one more plan, so that a step does not allocate.
  TBE_DETAIL_OUT_OF_LINE void reserve() {
    constexpr std::size_t usual_plans = 16;
    const std::lock_guard<std::mutex> lock(turn_);
    const std::size_t plans = max(usual_plans, entries_.size() + 1);
    entries_.reserve(plans);
    pinned_.rows.reserve(plans);
    pinned_.slots.reserve(plans);
    pinned_.storage.reserve(plans);
  }

  /// Whether the plan's rows are still those of its keys.
  TBE_DETAIL_OUT_OF_LINE bool is_current(Ticket ticket) const {
    const std::lock_guard<std::mutex> lock(turn_);
    for (const Entry& entry : entries_) {
      if (entry.ticket == ticket) return !entry.stale && !entry.finished;
    }
    return false;
  }

  TBE_DETAIL_OUT_OF_LINE void finish(Ticket ticket, QueueId queue) {
    const std::lock_guard<std::mutex> lock(turn_);
    for (Entry& entry : entries_) {
      if (entry.ticket != ticket) continue;
      entry.finished = true;
      entry.queue = queue;
    }
  }

  TBE_DETAIL_OUT_OF_LINE void drop(Ticket ticket) {
    const std::lock_guard<std::mutex> lock(turn_);
    remove_if([&](const Entry& entry) { return entry.ticket == ticket; });
  }

  /// After a call that may have taken pinned rows from their keys. Each plan will find its keys again.
  void make_stale() {
    const std::lock_guard<std::mutex> lock(turn_);
    for (Entry& entry : entries_) entry.stale = true;
  }

 private:
  struct Entry {
    Ticket ticket;
    PlanPins pins;
    bool stale = false;
    bool finished = false;
    QueueId queue = nullptr;  // Of its backward.
  };

  template <class Predicate>
  void remove_if(Predicate ends) {
    std::size_t kept = 0;
    for (const Entry& entry : entries_) {
      if (!ends(entry)) entries_[kept++] = entry;
    }
    while (entries_.size() > kept) entries_.pop_back();
  }

  TBE_DETAIL_OUT_OF_LINE void list_pinned(QueueId queue, bool alone) {
    const std::lock_guard<std::mutex> lock(turn_);
    remove_if([&](const Entry& entry) { return entry.finished && (alone || entry.queue == queue); });
    pinned_.clear();
    for (const Entry& entry : entries_) {
      pinned_.rows.push_back(entry.pins.rows);
      pinned_.slots.push_back(entry.pins.slots);
      pinned_.storage.push_back(entry.pins.storage);
    }
  }

  mutable std::mutex turn_;
  std::vector<Entry> entries_;
  Pinned pinned_;
  Ticket last_ticket_ = 0;
};

/// A plan's place on a board, which may outlive the owner of either.
class Pin {
 public:
  Pin() = default;
  Pin(std::shared_ptr<PinBoard> board, const PlanPins& pins) : board_(std::move(board)), ticket_(board_->add(pins)) {}
  Pin(Pin&& other) noexcept = default;
  Pin& operator=(Pin&& other) noexcept {
    drop();
    board_ = std::move(other.board_);
    ticket_ = other.ticket_;
    return *this;
  }
  ~Pin() { drop(); }

  bool is_on(const PinBoard& board) const { return board_.get() == &board; }
  bool is_current(const PinBoard& board) const { return is_on(board) && board.is_current(ticket_); }

  void finish(PinBoard& board, QueueId queue) const {
    if (is_on(board)) board.finish(ticket_, queue);
  }

  TBE_DETAIL_OUT_OF_LINE void drop() {
    if (board_ != nullptr) board_->drop(ticket_);
    board_ = nullptr;
  }

 private:
  std::shared_ptr<PinBoard> board_;
  PinBoard::Ticket ticket_ = 0;
};

}  // namespace detail
TBE_NAMESPACE_END
