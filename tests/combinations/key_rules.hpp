// Which keys a keyed table holds, by the manual.
#pragma once

#include <map>
#include <set>

#include "trainer.hpp"

namespace test::combinations {

using KeySet = std::set<std::int64_t>;

/// What a call brings to a table, and what the table has after it.
struct Arrival {
  KeySet named;
  KeySet pinned;
  const TableContents& after;
};

/// Where the library may choose, this checks that its choice was allowed, and then follows it. The tables are so small
/// that every step examines all their rows.
class KeyRules {
 public:
  explicit KeyRules(const tbe::Table& table) : capacity_(table.rows), settings_(table.keys.value()) {}

  void step(const Arrival& arrival);
  /// A step that counts no key here. The table's last batch is then no longer the owner's latest.
  void frozen_step() { doubt_sightings_before(clock_ + 1); }
  /// Admits keys at once. It is no step, but its keys count as used in the latest one.
  void write(const Arrival& arrival);
  void erase(std::int64_t key);
  void grow(std::int64_t rows) { capacity_ = rows; }

  /// Whether a key that has no row asks for one if it is in the next step.
  bool is_due(std::int64_t key) const;
  void check(const tbe::KeyCounts& counts) const;

 private:
  /// A number of steps. A pending count that may have been forgotten is known only within bounds.
  struct Count {
    std::int64_t least = 0;
    std::int64_t most = 0;
  };
  struct Use {
    std::int64_t last;
    Count steps;
  };
  struct Pending {
    Count steps;
    std::int64_t last = 0;
    std::int64_t earlier_sightings = 0;
  };
  struct Demand {
    KeySet surely;
    KeySet possibly;
  };

  bool has_expired(const Use& use) const;
  bool may_go_before(const Use& victim, const Use& other) const;
  void doubt(Pending& pending);
  void doubt_sightings_before(std::int64_t step);
  void follow_evictions(const Arrival& arrival);
  void follow_admissions(const Arrival& arrival, const Demand& demand);

  std::int64_t capacity_;
  tbe::Keys settings_;
  std::int64_t clock_ = 0;
  std::int64_t sightings_ = 0;  // Of keys without a row.
  std::map<std::int64_t, Use> held_;
  std::map<std::int64_t, Pending> pending_;
  tbe::KeyCounts counts_;
  std::int64_t most_forgotten_ = 0;
};

}  // namespace test::combinations
