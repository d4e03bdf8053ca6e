#include "key_rules.hpp"

#include "../support/catch.hpp"

namespace test::combinations {
namespace {

bool must_stay(const Arrival& arrival, std::int64_t key) {
  return arrival.named.count(key) != 0 || arrival.pinned.count(key) != 0;
}

template <class Container>
std::int64_t count_of(const Container& container) {
  return static_cast<std::int64_t>(container.size());
}

}  // namespace

void KeyRules::step(const Arrival& arrival) {
  ++clock_;
  const std::int64_t earlier_sightings = sightings_;
  Demand demand;
  for (const std::int64_t key : arrival.named) {
    if (const auto held = held_.find(key); held != held_.end()) {
      held->second = {clock_, {held->second.steps.least + 1, held->second.steps.most + 1}};
      continue;
    }
    ++sightings_;
    Pending& pending = pending_[key];
    pending = {{pending.steps.least + 1, pending.steps.most + 1}, clock_, earlier_sightings};
    if (pending.steps.least >= settings_.admit_after) demand.surely.insert(key);
    if (pending.steps.most >= settings_.admit_after) demand.possibly.insert(key);
  }
  for (const auto& [key, use] : std::map(held_)) {
    if (!has_expired(use) || must_stay(arrival, key)) continue;
    if (arrival.after.rows.count(key) != 0) FAIL("key " << key << " has expired, but is still held");
    erase(key);
  }
  follow_evictions(arrival);
  follow_admissions(arrival, demand);

  if (settings_.admit_after == 1) pending_.clear();
  doubt_sightings_before(clock_);
}

void KeyRules::write(const Arrival& arrival) {
  Demand demand;
  for (const std::int64_t key : arrival.named) {
    // The manual does not say what a write does to a key's count of steps.
    if (const auto held = held_.find(key); held != held_.end()) {
      held->second = {clock_, {held->second.steps.least, held->second.steps.most + 1}};
      continue;
    }
    demand.surely.insert(key);
    doubt(pending_[key]);
    if (arrival.after.rows.count(key) != 0) ++pending_[key].steps.most;
  }
  demand.possibly = demand.surely;
  follow_evictions(arrival);
  follow_admissions(arrival, demand);
}

void KeyRules::erase(std::int64_t key) {
  most_forgotten_ += static_cast<std::int64_t>(pending_.erase(key));
  counts_.evicted += static_cast<std::int64_t>(held_.erase(key));
}

bool KeyRules::is_due(std::int64_t key) const {
  const auto pending = pending_.find(key);
  return (pending == pending_.end() ? 0 : pending->second.steps.least) + 1 >= settings_.admit_after;
}

void KeyRules::check(const tbe::KeyCounts& counts) const {
  REQUIRE(Ints{counts.held, counts.admitted, counts.evicted, counts.refused} ==
          Ints{count_of(held_), counts_.admitted, counts_.evicted, counts_.refused});
  REQUIRE(counts.forgotten <= most_forgotten_);
}

bool KeyRules::has_expired(const Use& use) const {
  return settings_.evict_after != 0 && clock_ - use.last >= settings_.evict_after;
}

bool KeyRules::may_go_before(const Use& victim, const Use& other) const {
  if (has_expired(victim)) return true;
  if (settings_.eviction == tbe::Eviction::lru) return victim.last <= other.last;
  return std::pair(victim.steps.least, victim.last) <= std::pair(other.steps.most, other.last);
}

void KeyRules::doubt(Pending& pending) {
  if (pending.steps.least != 0) ++most_forgotten_;
  pending.steps.least = 0;
}

void KeyRules::doubt_sightings_before(std::int64_t step) {
  const std::int64_t remembered = settings_.pending == 0 ? 4096 : settings_.pending;
  for (auto& [key, pending] : pending_) {
    if (pending.last < step && sightings_ - pending.earlier_sightings > remembered) doubt(pending);
  }
}

void KeyRules::follow_evictions(const Arrival& arrival) {
  const TableContents& after = arrival.after;
  const bool is_full = count_of(after.rows) == capacity_;
  const bool has_refused = after.counts.refused != counts_.refused;
  if (has_refused && !is_full) FAIL("a key was refused while a row was free");

  std::map<std::int64_t, Use> victims;
  for (const auto& [key, use] : held_) {
    if (after.rows.count(key) != 0) continue;
    if (arrival.named.count(key) != 0) FAIL("key " << key << " was evicted by a call that has it");
    if (arrival.pinned.count(key) != 0) FAIL("key " << key << " was evicted while it was pinned");
    if (!is_full) FAIL("key " << key << " was evicted while a row was free");
    victims.emplace(key, use);
  }
  for (const auto& [key, use] : held_) {
    if (must_stay(arrival, key) || victims.count(key) != 0) continue;
    if (has_refused) FAIL("a key was refused, though key " << key << " could have gone");
    for (const auto& [victim, its_use] : victims) {
      if (!may_go_before(its_use, use)) FAIL("key " << victim << " was evicted before key " << key);
    }
  }
  for (const auto& [key, use] : victims) erase(key);
}

void KeyRules::follow_admissions(const Arrival& arrival, const Demand& demand) {
  KeySet left_out = demand.surely;
  std::int64_t admitted = 0;
  for (const auto& [key, row] : arrival.after.rows) {
    if (held_.count(key) != 0) continue;
    if (demand.possibly.count(key) == 0) FAIL("key " << key << " was admitted before it was due");
    held_[key] = {clock_, pending_.extract(key).mapped().steps};
    left_out.erase(key);
    ++admitted;
  }
  const std::int64_t refused = arrival.after.counts.refused - counts_.refused;
  CAPTURE(left_out);
  REQUIRE(refused >= count_of(left_out));
  REQUIRE(admitted + refused <= count_of(demand.possibly));
  counts_.admitted += admitted;
  counts_.refused += refused;
}

}  // namespace test::combinations
