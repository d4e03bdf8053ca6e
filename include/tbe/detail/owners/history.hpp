// Where an owner's tables stand in a series of checkpoints and deltas.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct History {
  static constexpr std::uint64_t unnamed = 0;
  static constexpr std::int64_t unknown_step = -1;

  std::uint64_t version = 0;
  /// Tells the series from every other that counts the same versions. It is a digest of the trainer as it was when it
  /// wrote its first file.
  std::uint64_t identity = unnamed;
  /// The trainer's step when it wrote the last file that these tables took. A trainer has its own in its record.
  std::int64_t step = unknown_step;
};

/// An owner's History. A save is const, and may run beside another, but the first one names the history.
class OwnHistory {
 public:
  History get() const {
    return {history_.version, __atomic_load_n(&history_.identity, __ATOMIC_RELAXED), history_.step};
  }
  void set(const History& history) { history_ = history; }
  void name(std::uint64_t identity) const { __atomic_store_n(&history_.identity, identity, __ATOMIC_RELAXED); }

 private:
  mutable History history_;
};

}  // namespace detail
TBE_NAMESPACE_END
