// What a PlanBuffer holds, and which prefetched plans are live. No row of theirs is evicted, from a keyed table or from
// a cache, until their buffer is reused, cleared or destroyed.
#pragma once

#include "../stages/cache.hpp"
#include "../stages/plan.hpp"
#include "memory.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The device memory of one call, or of one plan.
struct Workspace {
  Buffer map;
  Buffer batch;  // What is known of each id.
  Buffer plan;
  Buffer scratch;         // Nothing in it outlives a stage.
  IntegerSpan looked_up;  // The ids for which a lookup has last left rows in `batch`. They are never read.

  std::size_t size() const { return map.size() + batch.size() + plan.size() + scratch.size(); }
};

/// Room for the rows and the slots of a batch.
struct FoundArrays {
  void* rows = nullptr;
  CacheSlots slots;

  FoundArrays() = default;
  FoundArrays(Arena& arena, const BoundTables& tables, const IntegerSpan& ids, bool filled)
      : rows(arena.take<std::byte>(tables.layout.has_keys() ? bytes_in(ids) : 0)),
        slots(arena.take_bytes(tables.list.has_caches() ? slots_bytes(size_of(ids), ids.is_64_bit(), filled) : 0)) {}
};

/// The one copy of a batch, which lets a plan serve every later call on it.
struct BatchCopy {
  ResolvedBatch batch;
  CopyArrays copy{};
  FoundArrays found;
  std::uint8_t* shown = nullptr;  // For each id of a plan that is not prefetched: whether its lookup found a row.

  std::uint32_t* failed = nullptr;  // For `KeyCall::failed`.

  BatchCopy() = default;
  TBE_DETAIL_OUT_OF_LINE BatchCopy(Arena& arena, const BoundTables& tables, const ResolvedBatch& given)
      : batch(given),
        found(arena, tables, given.ids, true),
        shown(static_cast<std::uint8_t*>(found.rows)),
        failed(arena.take<std::uint32_t>(tables.layout.has_keys() ? 1 : 0)) {
    Bags& bags = batch.geometry.bags;
    const Span<const std::int32_t> wanted = given.weights_require_grad;
    batch.ids = batch.rows = copy.add(arena, given.ids);
    batch.offsets = copy.add(arena, given.offsets);
    batch.weights = copy.add(arena, given.weights, given.weights == nullptr ? 0 : 4 * given.capacity.indices);
    batch.weights_require_grad = {copy.add(arena, wanted.data(), wanted.data() == nullptr ? 0 : 4 * size_of(wanted)),
                                  wanted.size()};
    // Its pins may outlive a map of the caller's.
    bags.bag_starts = copy.add(arena, bags.bag_starts,
                               bags.bag_starts == nullptr ? 0 : 4 * (std::int64_t{bags.features} * bags.ranks + 1));
  }
};

struct PlanState;

/// Lists of plans start with room for this many, so that a step does not allocate.
inline constexpr std::size_t usual_plans = 16;

/// The device's own list of an owner's live plans.
class Seating {
 public:
  /// Waits for the device, so that no admission which is queued loses the plan's pins.
  virtual void end_pins(const PlanState& plan, bool leaves) = 0;

 protected:
  ~Seating() = default;
};

/// The buffers that an owner has prefetched into or reserved, in the order in which they are likely to be reused. It
/// may outlive the owner.
struct PlanBoard {
  /// Held by each prefetch, and by whatever must not run beside one. It guards the list, and what that says of pins.
  std::recursive_mutex turn;
  std::vector<PlanState*> plans;
  Seating* seating = nullptr;  // Only on a device with graphs, and while the owner lives.
};

struct PlanState {
  static constexpr std::uint64_t not_stepped = UINT64_MAX;

  Workspace workspace;
  BatchCopy kept;
  ResolvedBatch batch;      // That of `kept`, once it has been copied.
  std::uint64_t shape = 0;  // Of its layout; 0 if it holds no batch.

  Plan plan;

  std::shared_ptr<PlanBoard> board;
  bool has_had_turn = false;  // It has been prefetched into since it joined the board.
  bool came_round = false;    // That was so before its latest prefetch.
  bool is_pinned = false;     // The batch has its rows and slots, and has been counted.
  bool is_disturbed = false;  // Its rows or the tables have changed since, so its slots and its plan are out of date.
  std::atomic<bool> was_read{false};
  std::atomic<bool> was_trained{false};  // By `backward`, since its last lookup.
  /// It has been stepped once the owner has applied this many gradients.
  std::atomic<std::uint64_t> stepped_after{not_stepped};

  std::mutex showing;  // Guards `kept.shown` and this flag among lookups.
  bool is_shown = false;

  PlanState() = default;
  PlanState(const PlanState&) = delete;
  PlanState& operator=(const PlanState&) = delete;
  TBE_DETAIL_OUT_OF_LINE ~PlanState() { leave(true); }

  bool is_pinned_on(const PlanBoard& own) const { return is_pinned && board.get() == &own; }

  /// Ends its pins, and keeps its memory and its place on the board. A caller with a queue empties its seat there
  /// instead, which needs no wait.
  TBE_DETAIL_OUT_OF_LINE void clear(bool empties_seat = false) {
    const std::unique_lock<std::recursive_mutex> lock =
        board ? std::unique_lock(board->turn) : std::unique_lock<std::recursive_mutex>();
    if (empties_seat && board != nullptr && board->seating != nullptr) board->seating->end_pins(*this, false);
    shape = 0;
    plan = {};
    is_pinned = is_disturbed = is_shown = false;
    was_read = was_trained = false;
    stepped_after = not_stepped;
  }

  /// Takes the place of the buffer that is reused last, or first. The caller has the board's turn.
  TBE_DETAIL_OUT_OF_LINE void join(const std::shared_ptr<PlanBoard>& own, bool last) {
    std::vector<PlanState*>& plans = own->plans;
    plans.reserve(max(usual_plans, plans.size() + 1));
    // Once the buffers come round, one that has been passed over is not among them.
    const bool comes_round = last && has_had_turn && board == own;
    for (std::size_t place = 0; comes_round && place < plans.size() && plans[place] != this; ++place)
      plans[place]->has_had_turn = plans[place]->is_pinned;
    leave(board != own);
    if (comes_round) remove(plans, nullptr);
    board = own;
    has_had_turn = last;
    plans.push_back(this);
    for (std::size_t place = plans.size() - 1; !last && place > 0; --place) std::swap(plans[place], plans[place - 1]);
  }

 private:
  /// Null stands for those that have had no turn.
  static void remove(std::vector<PlanState*>& plans, const PlanState* one) {
    std::size_t left = 0;
    for (PlanState* plan : plans)
      if (one != nullptr ? plan != one : plan->has_had_turn) plans[left++] = plan;
    while (plans.size() > left) plans.pop_back();
  }

  TBE_DETAIL_OUT_OF_LINE void leave(bool for_good) {
    if (board == nullptr) return;
    const std::lock_guard<std::recursive_mutex> lock(board->turn);
    if (for_good && board->seating != nullptr) board->seating->end_pins(*this, true);
    remove(board->plans, this);
  }
};

TBE_DETAIL_NAMESPACE_END
