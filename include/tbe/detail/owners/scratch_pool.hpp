// Scratch memory for calls that threads may make at the same time.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "../../core/config.hpp"
#include "../../core/status.hpp"
#include "queues.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Lends each call a `Contents` of its own, and holds no lock while the call runs. So there are as many as there have
/// been calls at once. On a device with streams, a call's work follows that of the last call that had the same one.
/// `Contents` has a `size()` in bytes.
template <class Contents, class Device>
class ScratchPool {
 public:
  /// Returns `call(contents)`.
  template <class Call>
  Status use(const Device& device, const Call& call) {
    const Loan loan(*this);
    TBE_DETAIL_TRY(loan.slot.fence.wait(device));
    const Status status = call(loan.slot.contents);
    // Even a call that fails may have queued work.
    const Status recorded = loan.slot.fence.record(device);
    return status.ok() ? recorded : status;
  }

  /// The same for contents that no queued work reads.
  template <class Call>
  Status lend(const Call& call) {
    const Loan loan(*this);
    return call(loan.slot.contents);
  }

  /// As of the calls that have returned.
  std::size_t bytes() const {
    const std::lock_guard<std::mutex> lock(turn_);
    std::size_t total = 0;
    for (const Slot* slot = &first_; slot != nullptr; slot = slot->next.get()) total += slot->bytes;
    return total;
  }

 private:
  struct Slot {
    Contents contents;
    typename QueuesOf<Device>::Fence fence;
    bool lent = false;  // These three are under the lock.
    std::size_t bytes = 0;
    std::unique_ptr<Slot> next;
  };

  struct Loan {
    explicit Loan(ScratchPool& lender) : pool(lender), slot(lender.take()) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    TBE_DETAIL_OUT_OF_LINE ~Loan() {
      const std::lock_guard<std::mutex> lock(pool.turn_);
      slot.bytes = slot.contents.size();
      slot.lent = false;
    }

    ScratchPool& pool;
    Slot& slot;
  };

  /// The first that is free, so that a lone caller always gets what it has reserved.
  TBE_DETAIL_OUT_OF_LINE Slot& take() {
    const std::lock_guard<std::mutex> lock(turn_);
    Slot* slot = &first_;
    for (; slot->lent; slot = slot->next.get()) {
      if (slot->next == nullptr) slot->next = std::make_unique<Slot>();
    }
    slot->lent = true;
    return *slot;
  }

  mutable std::mutex turn_;
  Slot first_;
};

}  // namespace detail
TBE_NAMESPACE_END
