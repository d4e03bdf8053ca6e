// A loader thread, what may run beside it, and checkpoints.
#include <deque>

#include "../support/held_writes.hpp"
#include "../support/trial.hpp"
#include "kinds.hpp"
#include "scratch_file.hpp"
#include "steps.hpp"

namespace test::combinations {
namespace {

/// The usual training loop: buffers are used in turn, and each step has the prefetch of a later batch beside it.
class Ring {
 public:
  explicit Ring(History& history) : history_(history), buffers_(2 + history.random.below(plan_buffers - 1)) {
    drop_plans(history);
    for (std::size_t ahead = 1 + history.random.below(buffers_ - 1); ahead > 0; --ahead) history.prefetch(add_batch());
  }

  /// `then` runs after the step, while the prefetch may still go on.
  void advance(const std::function<void()>& then = [] {}) {
    const Source oldest = in_flight_.front();
    in_flight_.pop_front();
    history_.prefetch_beside(add_batch(), history_.random.one_in(2), [&] {
      forward(history_, oldest);
      step(history_, {oldest});
      then();
    });
  }

  /// Uses every buffer once more.
  void go_round() {
    for (std::size_t turn = 0; turn < buffers_; ++turn) {
      advance();
      if (history_.random.one_in(3))
        one_of(history_.random, std::vector{erase_keys, grow_table, update_rows})(history_);
    }
  }

  std::vector<Source> in_flight() const { return {in_flight_.begin(), in_flight_.end()}; }

 private:
  const Source& add_batch() {
    return in_flight_.emplace_back(Source{draw_batch(history_.design(), history_.random), batches_++ % buffers_});
  }

  History& history_;
  std::size_t buffers_;
  std::size_t batches_ = 0;
  std::deque<Source> in_flight_;
};

/// Each row that a prefetch admits or evicts must be gathered whole, or not at all.
void gather_beside_prefetch(History& history, const std::map<Name, Doubles>& changing) {
  std::vector<Name> names;
  names.reserve(changing.size());
  for (const auto& [name, row] : changing) names.push_back(name);
  Floats values(history.design().width_of(names));
  require_ok(history.trainer().gather_rows(names, values));
  const float* next = values.data();
  for (const auto& [name, row] : changing) {
    const Floats gathered(next, next + row.size());
    next += row.size();
    CAPTURE(name.first, name.second);
    if (gathered != Floats(row.size())) require_close(gathered, row, history.rules.gather_tolerance());
  }
}

}  // namespace

void evaluate_beside_prefetch(History& history) {
  Rules& rules = history.rules;
  std::map<Name, Doubles> changing;
  for (const Name& name : rules.held()) changing[name] = rules.gather_rows({name});
  const Source ahead{draw_batch(history.design(), history.random), history.random.below(plan_buffers)};
  history.prefetch_beside(ahead, true, [&] {
    for (const Name& name : rules.held()) {
      if (changing.erase(name) == 0) changing[name] = rules.gather_rows({name});
    }
    gather_beside_prefetch(history, changing);
    Input input = draw_batch(history.design(), history.random);
    for (const Occurrence& occurrence : occurrences_in(history.design(), input)) {
      if (changing.count(occurrence.name) != 0) input.indices[occurrence.position] = tbe::no_row;
    }
    forward(history, {input});
  });
}

void train_with_loader(History& history) { Ring(history).go_round(); }

void restart_with_loader(History& history) {
  const ScratchFile file;
  const auto save = [&] { history.trainer().save(file.path()); };
  Ring ring(history);
  ring.go_round();
  const bool saves_beside_prefetch = history.random.one_in(2);
  CAPTURE(saves_beside_prefetch);
  saves_beside_prefetch ? ring.advance(save) : save();
  history.restart(file.path(), ring.in_flight());
  INFO("after a restart");
  if (history.random.one_in(3)) {
    INFO("and another, before the buffers have come round");
    if (history.random.one_in(2)) ring.advance();
    save();
    history.restart(file.path(), ring.in_flight());
  }
  ring.go_round();
  history.check_trainer();
}

void restart_at_rest(History& history) {
  const ScratchFile file;
  drop_plans(history);
  history.trainer().save(file.path());
  history.restart(file.path(), {});
}

void save_in_background(History& history) {
  const ScratchFile blocking;
  const ScratchFile background;
  std::function<void()> wait;
  history.trainer().save_with_tensor(blocking.path(), false);
  {
    // Not for long, since a step may grow a table, which waits for the save.
    const HeldWrites held(std::chrono::milliseconds(250));
    wait = history.trainer().save_with_tensor(background.path(), true);
    const std::vector meanwhile{
        train_on_batches, train_on_own_gradient,    prefetch_ahead, train_on_plans,    update_rows,
        erase_keys,       evaluate_beside_prefetch, send_delta,     change_step_record};
    for (int call = 0; call < 4; ++call) one_of(history.random, meanwhile)(history);
  }
  wait();
  if (background.bytes() != blocking.bytes()) FAIL("the file differs from that of save");
}

void load_as_shards(History& history) {
  const ScratchFile file;
  const Design& design = history.design();
  history.trainer().save(file.path());
  std::vector<std::map<std::int64_t, StoredRow>> joined(design.tables.size());
  for (const int half : {0, 1}) {
    const Design part = half_of(design, half);
    const std::unique_ptr<Trainer> shard = make_trainer(part);
    shard->load(file.path());
    const Contents contents = shard->contents();
    for (std::size_t table = 0; table < joined.size(); ++table) {
      const std::int64_t skipped = part.tables[table].shape.first_row - design.tables[table].shape.first_row;
      for (const auto& [id, row] : contents.tables[table].rows) {
        if (!joined[table].emplace(id + skipped, row).second) FAIL("both shards have id " << id + skipped);
      }
    }
  }
  for (std::size_t table = 0; table < joined.size(); ++table) {
    if (joined[table] != history.contents().tables[table].rows) FAIL("the shards do not make up table " << table);
  }
}

}  // namespace test::combinations
