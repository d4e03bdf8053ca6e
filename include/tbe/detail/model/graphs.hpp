// What an owner keeps once a graph has captured one of its calls. A replay runs none of the host's code, so nothing
// that the host lent or listed at the capture may be needed by another call, or be out of date, when it runs.
#pragma once

#include <algorithm>
#include <map>

#include "plans.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The memory that a lookup reads its batch from, and the memory that it writes. Two graphs that agree in both cannot
/// run side by side, so they can share a workspace, and capturing a call again takes no more memory.
using LookupEnds = std::pair<const void*, const void*>;

/// Rewrites one seat when the device gets there.
struct WriteSeat {
  Seat* seat;
  Seat value;

  TBE_HOST_DEVICE void operator()(std::int64_t /*only*/) const { *seat = value; }
};

/// For a device that has `Queues`.
template <class Device>
class Graphs final : public Seating {
 public:
  /// An allocator of the caller's may not work during a capture, so this has its own.
  Graphs(BoundTables& tables, const Device& device) : source(Queues::graph_allocator(), device), tables_(tables) {}

  const MemorySource source;
  /// These two are under the lender's `lending`.
  std::map<LookupEnds, Workspace> workspaces;
  std::size_t workspace_bytes = 0;

  std::atomic<bool> exist{false};
  /// A replay tells no save what it is about to change.
  void expect_capture() {
    exist = true;
    wait_for_save(tables_);
  }

  // The rest is under the board's turn.

  std::size_t seat_bytes() const { return memory_.size(); }

  /// Moves the list of live plans to the device, at once and for good.
  Status open_seats(const PlanBoard& board) {
    if (seats_ != nullptr) return {};
    std::vector<Seat> first(seat_count);
    holders_ = {};
    for (const PlanState* plan : board.plans) {
      int number = 0;
      if (!plan->is_pinned) continue;
      TBE_DETAIL_TRY(take_seat(*plan, number));
      first[static_cast<std::size_t>(number)] = seat_of(*plan);
    }
    TBE_DETAIL_TRY(memory_.reserve(seat_count * sizeof(Seat), source, "the list of live plans"));
    TBE_DETAIL_TRY(Queues::write_now(memory_.bytes().data(), first.data(), seat_count * sizeof(Seat)));
    tables_.seats = seats_ = reinterpret_cast<Seat*>(memory_.bytes().data());
    return {};
  }

  /// Gives a buffer a seat for its pins, if the seats are open and it has none.
  Status admit(const PlanState& plan) {
    int number = 0;
    return seats_ == nullptr ? Status{} : take_seat(plan, number);
  }

  /// Queues the writing of what a plan pins now.
  Status renew(const PlanState& plan, const Device& device) const {
    const int number = number_of(&plan);
    if (seats_ == nullptr || number == seat_count) return {};
    return device.run(ForEachCall<WriteSeat>{1, {seats_ + number, plan.is_pinned ? seat_of(plan) : Seat{}}});
  }

  void end_pins(const PlanState& plan, bool leaves) override {
    const int number = number_of(&plan);
    if (seats_ == nullptr || number == seat_count) return;
    const AtHome at_home(source.home());
    const Seat none;
    // After any failure the device runs nothing more.
    static_cast<void>(Queues::finish().ok() && Queues::write_now(seats_ + number, &none, sizeof none).ok());
    if (leaves) holders_[static_cast<std::size_t>(number)] = nullptr;
  }

 private:
  using Queues = QueuesOf<Device>;

  int number_of(const PlanState* plan) const {
    return static_cast<int>(std::find(holders_.begin(), holders_.end(), plan) - holders_.begin());
  }

  Status take_seat(const PlanState& plan, int& number) {
    number = number_of(&plan) != seat_count ? number_of(&plan) : number_of(nullptr);
    if (number == seat_count)
      return {Code::limit_exceeded, "an owner whose steps a graph has captured can prefetch into at most {} buffers",
              seat_count};
    holders_[static_cast<std::size_t>(number)] = &plan;
    return {};
  }

  Seat seat_of(const PlanState& plan) const {
    Seat seat;
    if (tables_.layout.has_keys()) seat.rows = plan.batch.source(tables_.list, plan.batch.rows);
    if (tables_.list.has_caches()) {
      seat.slots = pinned_by(plan.kept.found.slots, tables_.list);
      seat.on_host = arrays_of(plan.kept.found.slots).on_host;
    }
    return seat;
  }

  BoundTables& tables_;
  Buffer memory_;
  Seat* seats_ = nullptr;
  std::array<const PlanState*, seat_count> holders_{};
};

TBE_DETAIL_NAMESPACE_END
