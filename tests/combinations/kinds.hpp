// The kinds of call that a history is made of. A new feature joins with a function here and a line in histories.cpp.
#pragma once

#include "history.hpp"

namespace test::combinations {

// training.cpp
void train_on_batches(History& history);
void train_on_empty_batch(History& history);
void train_on_own_gradient(History& history);
void plan_ahead(History& history);
void forward_and_plan(History& history);
void prefetch_ahead(History& history);
void train_on_plans(History& history);
void drop_a_plan(History& history);
void change_step_record(History& history);

// failures.cpp
void fail_on_bad_batch(History& history);
void fail_on_bad_gradient(History& history);
void train_on_a_nan(History& history);

// servers.cpp
void send_delta(History& history);
void publish_in_process(History& history);
void restart_server(History& history);

// rows.cpp
void evaluate(History& history);
void update_rows(History& history);
void erase_keys(History& history);
void grow_table(History& history);
void prepare_memory(History& history);

// loaders.cpp
void evaluate_beside_prefetch(History& history);
void train_with_loader(History& history);
void restart_with_loader(History& history);
void restart_at_rest(History& history);
void save_in_background(History& history);
void load_as_shards(History& history);

}  // namespace test::combinations
