// What the host remembers of the state memory that each table was bound with, so that an update can check it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "../core/config.hpp"
#include "../core/limits.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Kinds of state that a table has room for, or needs: a bit for each slot and each of its two shapes.
struct StateRoom {
  std::uint8_t bits = 0;

  void add(std::size_t slot, bool per_weight) {
    static_assert(2 * limits::state_slots <= 8);
    bits = static_cast<std::uint8_t>(bits | 1U << (2 * slot + (per_weight ? 1 : 0)));
  }
  bool has(std::size_t slot, bool per_weight) const { return (bits >> (2 * slot + (per_weight ? 1 : 0)) & 1) != 0; }
};

/// One for each table. Only a set with very many tables allocates, and only when it is made.
class StateRooms {
 public:
  StateRooms() = default;
  explicit StateRooms(std::size_t tables) {
    if (tables > few_.size()) many_ = std::make_shared<std::vector<StateRoom>>(tables);
  }

  StateRoom of(int table) const { return (many_ ? many_->data() : few_.data())[table]; }
  /// What every table has room for. After a table has been given more, this may still lack it.
  StateRoom of_all() const { return all_; }

  void set(int table, StateRoom room) {
    (many_ ? many_->data() : few_.data())[table] = room;
    all_.bits &= room.bits;
  }

 private:
  std::array<StateRoom, 511> few_{};
  StateRoom all_{0xff};
  std::shared_ptr<std::vector<StateRoom>> many_;
};

}  // namespace detail
TBE_NAMESPACE_END
