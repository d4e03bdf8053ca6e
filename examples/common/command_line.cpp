#include "common/command_line.hpp"

#include <getopt.h>

#include <cstdio>
#include <cstdlib>

namespace example {
namespace {

// Above every character. Each option needs a code of its own, or getopt_long takes an ambiguous prefix for the first.
constexpr int first_code = 256;

void print_help(const Command& command) {
  std::printf("%s\n\nOptions:\n", command.usage.c_str());
  for (const Option& entry : command.options) {
    std::printf("  --%-16s %s\n", (entry.name + " " + entry.value_name).c_str(), entry.help.c_str());
  }
  std::printf("  --%-16s %s\n", "help", "print this text");
}

}  // namespace

std::optional<std::string> parse_command_line(const Command& command, int argc, char** argv) {
  std::vector<option> known;
  for (const Option& entry : command.options) {
    const int takes = entry.value_name.empty() ? no_argument : required_argument;
    known.push_back({entry.name.c_str(), takes, nullptr, first_code + static_cast<int>(known.size())});
  }
  known.push_back({"help", no_argument, nullptr, 'h'});
  known.push_back({});

  for (int code = 0; (code = getopt_long(argc, argv, "h", known.data(), nullptr)) != -1;) {
    if (code == 'h') {
      print_help(command);
      std::exit(EXIT_SUCCESS);
    }
    if (code < first_code) throw std::runtime_error("see --help for the options");  // getopt_long has said why.
    command.options[static_cast<std::size_t>(code - first_code)].set(optarg != nullptr ? optarg : "");
  }
  if (argc - optind > 1) throw std::runtime_error("expected one file, but got " + std::to_string(argc - optind));
  if (optind == argc) return std::nullopt;
  return argv[optind];
}

}  // namespace example
