// A trainer and a server of a rating model, as two processes that share only a folder. Either may be killed and
// started again. Their parts are headers, so that tbe's file formats are compiled once.
#include <chrono>
#include <cstdio>
#include <string_view>
#include <thread>

#include "common/command_line.hpp"
#include "common/run_main.hpp"
#include "serving/server.hpp"
#include "serving/traffic.hpp"
#include "serving/trainer.hpp"

namespace example {
namespace {

using namespace std::chrono_literals;

constexpr const char* usage =
    "Usage: tbe_serving train [OPTIONS] FOLDER\n"
    "       tbe_serving serve [OPTIONS] FOLDER\n\n"
    "'train' learns ratings, publishes what changes to FOLDER, and resumes from its checkpoint there.\n"
    "'serve' follows FOLDER, answers requests for held-out ratings, and prints its latency and its lag.\n"
    "Put --help after either for its own options.";

struct Settings {
  Folder folder;
  std::optional<std::string> ratings;
  std::uint32_t until = 200;
};

Settings parse_settings(std::vector<Option> options, int argc, char** argv) {
  Settings settings;
  options.push_back({"ratings", "FILE", "u.data or ratings.csv (default: generated ratings)",
                     [&](const std::string& path) { settings.ratings = path; }});
  options.push_back(number_option("until", "the version to stop at", settings.until, {0, 1'000'000'000}));
  settings.folder.path = parse_command_line({usage, options}, argc, argv).value_or("");
  if (settings.folder.path.empty()) throw std::runtime_error("no folder given; see --help");
  if (std::filesystem::exists(settings.folder.path) && !std::filesystem::is_directory(settings.folder.path))
    throw std::runtime_error(settings.folder.path + " is not a folder; ratings go after --ratings");
  return settings;
}

void train(int argc, char** argv) {
  TrainerSettings own;
  const Settings settings =
      parse_settings({number_option("steps", "steps in each version", own.steps, {1, 1'000'000}),
                      number_option("save-every", "versions between checkpoints", own.save_every, {1, 1'000'000}),
                      number_option("capacity", "keys that a new table has room for", own.capacity, {1, 1 << 30}),
                      number_option("lr", "learning rate of the tables", own.lr, {0, 10}),
                      number_option("pause", "milliseconds to wait before each version", own.pause_ms, {0, 60'000})},
                     argc, argv);
  const Data data = load_data(settings.ratings);
  settings.folder.claim();
  Trainer(settings.folder, data, own).run(settings.until);
}

void serve(int argc, char** argv) {
  unsigned threads = 4;
  const Settings settings =
      parse_settings({number_option("threads", "threads that answer requests", threads, {1, 256})}, argc, argv);
  const Data data = load_data(settings.ratings);
  const std::string checkpoint = settings.folder.quantized();
  if (!std::filesystem::exists(checkpoint)) std::printf("waiting for %s\n", checkpoint.c_str());
  while (!std::filesystem::exists(checkpoint)) std::this_thread::sleep_for(10ms);

  Server server(settings.folder);
  Traffic traffic(server, data, threads);
  Lag worst;
  for (auto reported = Clock::now(); number_of(server.version()) < settings.until;) {
    if (Clock::now() - reported >= 1s) {
      traffic.report(std::exchange(worst, {}));
      reported = Clock::now();
    }
    if (!timed_update(server, settings.folder, worst)) std::this_thread::sleep_for(2ms);
  }
  traffic.stop();
  traffic.report(worst);
  print_score(server, data);
}

void run(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == "train") return train(argc - 1, argv + 1);
  if (role == "serve") return serve(argc - 1, argv + 1);
  if (role != "--help" && role != "-h") throw std::runtime_error("start with 'train' or 'serve'; see --help");
  std::puts(usage);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // So that a kill loses no line of a log.
  return example::run_main("tbe_serving", [&] { example::run(argc, argv); });
}
