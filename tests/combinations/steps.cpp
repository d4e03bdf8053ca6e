#include "steps.hpp"

#include <limits>

#include "../support/catch.hpp"

namespace test::combinations {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

Floats draw_gradient(History& history, const Source& source) {
  Floats incoming = history.random.values(history.rules.output_size(source.input));
  if (!source.input.weights.empty()) {
    INFO("weight_gradient");
    history.look_up([&](Trainer& owner, Floats& output) { return owner.weight_gradient(source, incoming, output); },
                    history.rules.weight_gradient(source, incoming), 1e-4);
  }
  return incoming;
}

/// Sometimes guards the next update, and returns whether that will skip it.
bool draw_guard(History& history) {
  if (!history.random.one_in(4)) return false;
  const bool skips = history.random.one_in(2);
  history.run([&](Trainer& owner) { return owner.skip_if_not_finite({1, skips ? infinity : 1}); });
  return skips;
}

void update(History& history, const History::Call& call, const Gradient& gradient, bool is_skipped) {
  CAPTURE(is_skipped);
  history.run(call, [&](const Contents& after) {
    if (is_skipped) {
      history.rules.skip();
    } else {
      history.rules.apply(gradient, after);
    }
  });
}

void fused_step(History& history, const Source& source) {
  const Floats incoming = draw_gradient(history, source);
  const bool is_skipped = draw_guard(history);
  INFO("backward");
  update(
      history, [&](Trainer& owner) { return owner.backward(source, incoming); },
      history.rules.gradient_of(source, incoming), is_skipped);
}

/// Returns whether the norm was finite.
bool clip(History& history, std::size_t buffer, Gradient& gradient) {
  INFO("clip_by_norm");
  const auto others = one_of<float>(history.random, {0, 0, 0, 0, 2, 2, infinity});
  history.look_up([&](Trainer& owner, Floats& factor) { return owner.clip(buffer, others, factor); },
                  {history.rules.clip(gradient, others)});
  return others != infinity;
}

void sparse_step(History& history, const std::vector<Source>& sources, const std::function<void()>& before_apply) {
  Random& random = history.random;
  std::size_t next_buffer = random.below(gradient_buffers);
  const auto take_buffer = [&] { return next_buffer++ % gradient_buffers; };
  std::vector<std::size_t> buffers;
  Gradient sum;
  for (const Source& source : sources) {
    const Floats incoming = draw_gradient(history, source);
    INFO("sparse_backward");
    buffers.push_back(take_buffer());
    history.run([&](Trainer& owner) { return owner.sparse_backward(source, incoming, buffers.back()); });
    sum.add(history.rules.gradient_of(source, incoming));
  }
  const bool merges = random.one_in(buffers.size() == 1 ? 4 : 2);
  CAPTURE(sources.size(), merges);
  if (merges) {
    const std::size_t result = take_buffer();
    history.run([&](Trainer& owner) { return owner.merge(buffers, result); });
    buffers = {result};
  }
  const bool is_marked = buffers.size() == 1 && !random.one_in(3) && !clip(history, buffers[0], sum);
  if (before_apply) before_apply();
  const bool is_skipped = draw_guard(history) || is_marked;
  INFO("apply");
  update(
      history, [&](Trainer& owner) { return owner.apply(buffers); }, sum, is_skipped);
}

}  // namespace

void forward(History& history, const Source& source) {
  INFO((source.plan ? "forward of a plan" : "forward"));
  history.look_up([&](Trainer& owner, Floats& output) { return owner.forward(source, output); },
                  history.rules.forward(source));
}

void step(History& history, const std::vector<Source>& sources, const std::function<void()>& before_apply) {
  if (sources.size() == 1 && history.random.one_in(2)) {
    fused_step(history, sources[0]);
  } else {
    sparse_step(history, sources, before_apply);
  }
  for (const Source& source : sources) history.rules.mark_stepped(source);
}

void drop_plan(History& history, std::size_t buffer) {
  const bool destroys = history.random.one_in(2);
  history.run([&](Trainer& owner) {
    destroys ? owner.destroy_plan(buffer) : owner.clear_plan(buffer);
    return tbe::Status{};
  });
  history.rules.drop_plan(buffer);
}

void drop_plans(History& history) {
  for (std::size_t buffer = 0; buffer < plan_buffers; ++buffer) drop_plan(history, buffer);
}

}  // namespace test::combinations
