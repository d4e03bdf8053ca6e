// The checked calls of a training step, from which the kinds of call are made.
#pragma once

#include "history.hpp"

namespace test::combinations {

void forward(History& history, const Source& source);

/// Takes one step on batches that have been looked up, by any of the ways to do so. It may be skipped.
/// `before_apply` runs between a sparse gradient and its `apply`.
void step(History& history, const std::vector<Source>& sources, const std::function<void()>& before_apply = {});

/// Clears a buffer, or destroys it.
void drop_plan(History& history, std::size_t buffer);
void drop_plans(History& history);

}  // namespace test::combinations
