// One test for all combinations: a drawn model goes through a drawn history of public calls, beside the rules.
//
// TBE_TEST_SEED=n runs only that history, and TBE_TEST_HISTORIES=n runs that many.
#include <cstdlib>

#include "../support/catch.hpp"
#include "kinds.hpp"

namespace test::combinations {
namespace {

struct Kind {
  const char* name;
  void (*run)(History&);
  std::size_t times;  // In each round.
};

constexpr Kind kinds[] = {
    {"train on batches", train_on_batches, 5},
    {"train on an empty batch", train_on_empty_batch, 1},
    {"train on a gradient of one's own", train_on_own_gradient, 2},
    {"plan ahead", plan_ahead, 2},
    {"forward and plan", forward_and_plan, 3},
    {"prefetch ahead", prefetch_ahead, 4},
    {"train on plans", train_on_plans, 8},
    {"drop a plan", drop_a_plan, 2},
    {"change the step record", change_step_record, 1},
    {"fail on a bad batch", fail_on_bad_batch, 3},
    {"fail on a bad gradient", fail_on_bad_gradient, 1},
    {"train on a NaN", train_on_a_nan, 1},
    {"send a delta", send_delta, 2},
    {"publish in the process", publish_in_process, 2},
    {"restart a server", restart_server, 1},
    {"evaluate", evaluate, 1},
    {"update rows", update_rows, 3},
    {"erase keys", erase_keys, 2},
    {"grow a table", grow_table, 1},
    {"warm and reserve", prepare_memory, 1},
    {"evaluate beside a prefetch", evaluate_beside_prefetch, 1},
    {"train with a loader", train_with_loader, 1},
    {"restart with a loader", restart_with_loader, 1},
    {"restart at rest", restart_at_rest, 1},
    {"save in the background", save_in_background, 1},
    {"load as shards", load_as_shards, 1},
};

/// Every kind, so that even one round leaves none out.
std::vector<Kind> shuffled_round(Random& random) {
  std::vector<Kind> round;
  for (const Kind& kind : kinds) round.insert(round.end(), kind.times, kind);
  for (std::size_t left = round.size(); left > 1; --left) std::swap(round[left - 1], round[random.below(left)]);
  return round;
}

std::optional<std::uint64_t> setting(const char* name) {
  const char* const text = std::getenv(name);
  return text == nullptr ? std::nullopt : std::optional<std::uint64_t>(std::stoull(text));
}

}  // namespace

TEST_CASE("any model follows the rules through any history of calls") {
  const Effort effort = effort_of_device();
  const std::optional<std::uint64_t> only = setting("TBE_TEST_SEED");
  const std::uint64_t first = only.value_or(0);
  const std::uint64_t count = setting("TBE_TEST_HISTORIES").value_or(only ? 1 : effort.histories);
  const std::uint64_t seed = GENERATE_COPY(range(first, first + count));
  History history(seed);
  INFO("TBE_TEST_SEED=" << seed << ": " << history.design().description());
  int calls = 0;
  for (int round = 0; round < effort.rounds; ++round) {
    for (const Kind& kind : shuffled_round(history.random)) {
      INFO("call " << calls++ << ": " << kind.name);
      kind.run(history);
    }
  }
  history.check_trainer();
}

}  // namespace test::combinations
