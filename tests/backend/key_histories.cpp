// Long seeded histories of a keyed table, against a plain map and the double-precision reference.
#include <set>

#include "keyed_tables.hpp"
#include "settings.hpp"

namespace test::key_histories {

constexpr int dim = 5;
constexpr std::int64_t universe = 150;

/// Keys that are consecutive, that differ only in their high bits, and that are negative.
std::int64_t key_of(std::int64_t id) { return id == -1 || id % 3 == 0 ? id : id % 3 == 1 ? id << 54 : -1 - id * 977; }

Input with_keys(Input input) {
  for (std::int64_t& id : input.indices) id = key_of(id);
  return input;
}

/// What the manual promises, in a table so small that every eviction sees all its rows. Where scores tie, the library
/// may choose, so the map checks its choice and then follows it.
class PlainMap {
 public:
  explicit PlainMap(const tbe::Table& table) : capacity_(table.rows), settings_(*table.keys) {}

  bool holds(std::int64_t key) const { return held_.count(key) != 0; }
  const tbe::KeyCounts& counts() const { return counts_; }

  void erase(std::int64_t key) {
    pending_.erase(key);
    counts_.evicted += static_cast<std::int64_t>(held_.erase(key));
  }

  /// Returns the keys that the step has admitted.
  Ints follow_step(const Ints& keys, const Ints& held_after) {
    Ints wanting = count_step(keys);
    for (auto use = held_.begin(); use != held_.end();) {
      const auto [key, last] = std::pair(use->first, use->second.last);
      ++use;
      if (settings_.evict_after != 0 && clock_ - last >= settings_.evict_after) erase(key);
    }
    std::vector<Score> spare;
    std::vector<Score> given_up;
    for (const auto& [key, use] : std::map(held_)) {
      if (use.last != clock_) spare.push_back(score_of(use));
      if (std::binary_search(held_after.begin(), held_after.end(), key)) continue;
      given_up.push_back(score_of(use));
      erase(key);
    }
    const std::size_t free = static_cast<std::size_t>(capacity_) - held_.size() - given_up.size();
    std::sort(spare.begin(), spare.end());
    std::sort(given_up.begin(), given_up.end());
    spare.resize(std::min(spare.size(), wanting.size() - std::min(free, wanting.size())));
    REQUIRE(given_up == spare);

    const std::size_t granted = std::min(wanting.size(), free + spare.size());
    counts_.refused += static_cast<std::int64_t>(wanting.size() - granted);
    counts_.admitted += static_cast<std::int64_t>(granted);
    wanting.resize(granted);
    for (const std::int64_t key : wanting) held_[key] = {clock_, pending_.extract(key).mapped()};
    if (settings_.admit_after == 1) pending_.clear();
    Ints expected;
    for (const auto& [key, use] : held_) expected.push_back(key);
    REQUIRE(held_after == expected);
    return wanting;
  }

 private:
  struct Use {
    std::int64_t last;
    std::int64_t steps;
  };
  using Score = std::pair<std::int64_t, std::int64_t>;

  Score score_of(const Use& use) const { return {settings_.eviction == tbe::Eviction::lfu ? use.steps : 0, use.last}; }

  /// Returns the keys that are due for a row, in the order in which they first occur.
  Ints count_step(const Ints& keys) {
    ++clock_;
    Ints wanting;
    std::set<std::int64_t> seen{tbe::no_row};
    for (const std::int64_t key : keys) {
      if (!seen.insert(key).second) continue;
      if (holds(key)) {
        held_[key] = {clock_, held_[key].steps + 1};
      } else if (++pending_[key] >= settings_.admit_after) {
        wanting.push_back(key);
      }
    }
    return wanting;
  }

  std::int64_t capacity_;
  tbe::Keys settings_;
  std::int64_t clock_ = 0;
  std::map<std::int64_t, Use> held_;
  std::map<std::int64_t, std::int64_t> pending_;
  tbe::KeyCounts counts_;
};

/// The first values of every key, from a table of another size that meets them in another order.
std::map<std::int64_t, Floats> first_rows() {
  KeyedBags bags(tbe::Layout({keyed_table(2 * universe, dim)}), {}, make_device());
  Ints ids;
  for (std::int64_t id = universe; id-- > 0;) ids.push_back(id);
  tbe::PlanBuffer plan;
  require_ok(finished(bags, bags.try_prefetch(KeyedBatch(with_keys(singles(ids))).batch, plan)));
  return rows_by_key(bags);
}

class History {
 public:
  History(const tbe::Table& table, std::uint64_t seed)
      : random_(seed), map_(table), ahead_(owner_of(table, 1)), plain_(owner_of(table, 3)) {}

  /// One owner prefetches, and the other leaves the admission to its backward.
  void step() {
    const Input ids = random_.batch(by_id_, {2 + random_.below(12), 5, random_.one_in(2), random_.below(3), true});
    if (ids.offsets.size() == 1) return;
    const Input keys = with_keys(ids);
    require_close(looked_up(plain_, keys), reference_.forward(held_only(ids)));
    const Floats gradient = random_.values(reference_.output_size(ids));
    const Mirror<float> values(gradient);
    const Mirror<float> output(gradient.size());
    require_ok(finished(ahead_, ahead_.try_prefetch(KeyedBatch(keys).batch, plan_)));
    start_rows(map_.follow_step(keys.indices, held_by(ahead_)));
    ahead_.forward(plan_, output.span());
    ahead_.backward(plan_, values.span());
    require_close(output.floats(), reference_.forward(held_only(ids)));
    reference_.backward(held_only(ids), gradient);
    require_ok(step_on(plain_, keys, gradient));
    compare();
  }

  void erase_some() {
    const Ints keys{key_of(random_.below(universe)), key_of(random_.below(universe)), key_of(random_.below(universe))};
    const RowList<std::int64_t> list(Ints(keys.size()), keys);
    for (KeyedBags* bags : {&ahead_, &plain_}) require_ok(finished(*bags, bags->try_erase(list.ids())));
    for (const std::int64_t key : keys) map_.erase(key);
  }

  const tbe::KeyCounts& counts() const { return map_.counts(); }

 private:
  KeyedBags owner_of(const tbe::Table& table, int threads) const {
    return KeyedBags(tbe::Layout({table}, {0, 0}), configured(tbe::RowwiseAdagrad{}, spec_.settings),
                     make_device(Spec{}.with(&Spec::threads, threads)));
  }

  Input held_only(Input ids) const {
    for (std::int64_t& id : ids.indices) id = map_.holds(key_of(id)) ? id : -1;
    return ids;
  }

  void start_rows(const Ints& admitted) {
    ReferenceTable& table = reference_.tables[0];
    for (std::int64_t id = 0; id < universe; ++id) {
      if (std::count(admitted.begin(), admitted.end(), key_of(id)) == 0) continue;
      std::copy_n(first_rows_.at(key_of(id)).begin(), dim, table.weights.begin() + id * dim);
      table.state[0][static_cast<std::size_t>(id)] = 0;
    }
  }

  void compare() const {
    const auto rows = rows_by_key(ahead_);
    REQUIRE(rows == rows_by_key(plain_));
    REQUIRE(ahead_.keys(0) == plain_.keys(0));
    for (std::int64_t id = 0; id < universe; ++id) {
      const auto row = reference_.tables[0].weights.begin() + id * dim;
      if (map_.holds(key_of(id))) require_close(rows.at(key_of(id)), {row, row + dim}, 1e-4);
    }
    const tbe::KeyCounts read = ahead_.key_counts(0);
    REQUIRE(Ints{read.held, read.admitted, read.evicted, read.refused} ==
            Ints{counts().admitted - counts().evicted, counts().admitted, counts().evicted, counts().refused});
  }

  Random random_;
  Spec spec_ = trained_by("rowwise_adagrad");
  tbe::Layout by_id_ = layout_of({dim}, universe, {0, 0});
  Reference reference_{by_id_, spec_};
  std::map<std::int64_t, Floats> first_rows_ = first_rows();
  PlainMap map_;
  KeyedBags ahead_;
  KeyedBags plain_;
  tbe::PlanBuffer plan_;
};

TEST_CASE("a keyed table follows a plain map and the reference through a long history") {
  const int variant = GENERATE(0, 1, 2, 3);
  CAPTURE(variant);
  tbe::Keys keys;
  keys.eviction = variant % 2 == 1 ? tbe::Eviction::lfu : tbe::Eviction::lru;
  keys.admit_after = variant < 2 ? 1 : variant;
  keys.evict_after = variant == 2 ? 4 : 0;
  History history(keyed_table(variant == 0 ? 30 : 45, dim, keys), static_cast<std::uint64_t>(variant));
  for (int step = 0; step < (Device::on_host || TBE_FULL_TESTS ? 150 : 20); ++step) {
    CAPTURE(step);
    history.step();
    if (step % 5 == 4) history.erase_some();
  }
  REQUIRE(history.counts().evicted > 20);
  REQUIRE((variant != 0 || history.counts().refused > 0));
}

}  // namespace test::key_histories
