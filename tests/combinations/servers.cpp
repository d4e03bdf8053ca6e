// Two servers of one trainer: one follows its files, and one its `publish`. Both must show what the rules do.
#include <algorithm>

#include "../support/trial.hpp"
#include "kinds.hpp"
#include "scratch_file.hpp"

namespace test::combinations {
namespace {

void check_server(History& history, Server& server) {
  const Design& design = history.design();
  std::vector<Name> every_id;
  for (int table = 0; table < design.table_count(); ++table) {
    for (const std::int64_t id : design.table(table).ids) every_id.emplace_back(table, id);
    if (!design.table(table).shape.keys) continue;
    const Ints keys = server.keys(table);
    const auto is_held = [](std::int64_t key) { return key != tbe::no_row; };
    REQUIRE(std::count_if(keys.begin(), keys.end(), is_held) ==
            history.contents().tables.at(static_cast<std::size_t>(table)).counts.held);
  }
  require_close(server.gather_rows(every_id), history.rules.gather_rows(every_id), history.rules.gather_tolerance());
}

}  // namespace

void send_delta(History& history) {
  const ScratchFile file;
  // The twin has saved no checkpoint, never restarted, and has no other server.
  const std::uint64_t version = history.twin().save_delta(file.path());
  REQUIRE(history.trainer().save_delta(file.path()) == version);
  history.remote->apply_delta(file.path(), 1 + history.random.below(40));
  REQUIRE(history.remote->version() == version);
  check_server(history, *history.remote);
}

void publish_in_process(History& history) {
  history.trainer().publish(*history.local);
  check_server(history, *history.local);
}

void restart_server(History& history) {
  const ScratchFile file;
  history.trainer().save(file.path());
  history.remote = history.trainer().make_server(history.design());
  history.remote->load(file.path());
  while (!history.random.one_in(3)) {
    if (history.random.one_in(2)) send_delta(history);
    INFO("and again, from its own checkpoint");
    history.remote->save(file.path());
    history.remote = history.trainer().make_server(history.design());
    history.random.one_in(3) ? history.remote->load(file.path()) : history.remote->open(file.path());
  }
  check_server(history, *history.remote);
}

}  // namespace test::combinations
