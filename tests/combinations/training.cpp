// Steps, and the plans that wait for them while other calls go by.
#include "../support/catch.hpp"
#include "kinds.hpp"
#include "steps.hpp"

namespace test::combinations {
namespace {

/// A new batch, for a buffer that may still hold a plan.
Source draw_for_buffer(History& history) {
  return {draw_batch(history.design(), history.random), history.random.below(plan_buffers)};
}

void step_with_interlude(History& history, const std::vector<Source>& sources) {
  step(history, sources, [&] {
    if (history.random.one_in(3)) one_of(history.random, std::vector{erase_keys, grow_table, evaluate})(history);
  });
}

}  // namespace

void train_on_batches(History& history) {
  std::vector<Source> sources(history.random.one_in(4) ? 2 : 1);
  for (Source& source : sources) {
    source.input = draw_batch(history.design(), history.random);
    forward(history, source);
  }
  step_with_interlude(history, sources);
}

void train_on_empty_batch(History& history) {
  history.run([](Trainer& owner) { return owner.backward({Input({}, {0})}, {}); });
}

void train_on_own_gradient(History& history) {
  RowValues entries{draw_rows(history.design(), history.random), {}};
  entries.values = history.random.values(history.design().width_of(entries.names));
  history.run([&](Trainer& owner) { return owner.apply_own(entries); },
              [&](const Contents& after) { history.rules.apply(history.rules.own_gradient(entries), after); });
}

void plan_ahead(History& history) {
  const Source source = draw_for_buffer(history);
  history.run([&](Trainer& owner) { return owner.plan(source); });
  history.rules.fill_plan(source, Filled::by_plan);
}

void forward_and_plan(History& history) {
  const Source source = draw_for_buffer(history);
  history.rules.fill_plan(source, Filled::by_forward);
  history.look_up([&](Trainer& owner, Floats& output) { return owner.forward_and_plan(source, output); },
                  history.rules.forward(source));
}

void prefetch_ahead(History& history) {
  const Source source = draw_for_buffer(history);
  history.prefetch(source);
  if (history.random.one_in(4)) forward(history, source);
}

void train_on_plans(History& history) {
  std::vector<Source> sources;
  std::string filled_by = "plans filled by";
  const std::size_t first = history.random.below(plan_buffers);
  for (std::size_t buffer = first; buffer < first + plan_buffers; ++buffer) {
    const std::optional<Plan>& plan = history.rules.plan(buffer % plan_buffers);
    if (!plan || plan->was_stepped || (!sources.empty() && history.random.one_in(2))) continue;
    sources.push_back(plan->source);
    filled_by += std::array{" plan", " forward", " prefetch"}.at(static_cast<std::size_t>(plan->filled));
    if (!plan->was_read) forward(history, plan->source);
  }
  INFO(filled_by);
  if (!sources.empty()) step_with_interlude(history, sources);
}

void drop_a_plan(History& history) { drop_plan(history, history.random.below(plan_buffers)); }

void change_step_record(History& history) {
  Random& random = history.random;
  Control control;
  control.lr = one_of<float>(random, {0.0625F, 0.125F, 0.25F});
  control.gradient_scale = random.one_in(2) ? 1.0F : 0.5F;
  control.max_gradient = random.one_in(3) ? 0.375F : 0.0F;
  control.table = random.below(history.design().table_count());
  control.frozen = random.one_in(4);
  history.run([&](Trainer& owner) { return owner.change(control); });
  history.rules.change(control);
}

}  // namespace test::combinations
