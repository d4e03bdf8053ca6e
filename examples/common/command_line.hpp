// Long options, each described once for both getopt_long and --help.
#pragma once

#include <functional>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "common/numbers.hpp"

namespace example {

struct Option {
  std::string name;
  /// Empty for an option that takes no value.
  std::string value_name;
  std::string help;
  /// Stores the value, or throws.
  std::function<void(const std::string&)> set;
};

template <class Number>
struct Limits {
  Number least;
  Number most;
};

template <class Number>
std::string describe(Limits<Number> limits) {
  std::ostringstream range;
  range << limits.least << " to " << limits.most;
  return range.str();
}

template <class Number>
Number parse_within(const std::string& name, const std::string& text, Limits<Number> limits) {
  const auto value = parse_number<Number>(text);
  if (value && *value >= limits.least && *value <= limits.most) return *value;
  const std::string wanted =
      (std::is_integral_v<Number> ? "a whole number from " : "a number from ") + describe(limits);
  throw std::runtime_error("--" + name + " takes " + wanted + ", not '" + text + "'");
}

/// An option that sets `target`, whose present value is the default.
template <class Number>
Option number_option(const std::string& name, const std::string& help, Number& target, Limits<Number> limits) {
  std::ostringstream full_help;
  full_help << help << " (" << describe(limits) << ", default " << target << ")";
  return {name, "N", full_help.str(),
          [=, &target](const std::string& text) { target = parse_within(name, text, limits); }};
}

/// The same with no default.
template <class Number>
Option optional_number_option(const std::string& name, const std::string& help, std::optional<Number>& target,
                              Limits<Number> limits) {
  return {name, "N", help + " (" + describe(limits) + ")",
          [=, &target](const std::string& text) { target = parse_within(name, text, limits); }};
}

/// An option that takes any text. Whoever uses `target` checks it.
inline Option name_option(const std::string& name, const std::string& help, std::string& target) {
  return {name, "NAME", help + " (default " + target + ")", [&target](const std::string& text) { target = text; }};
}

inline Option flag_option(const std::string& name, const std::string& help, bool& target) {
  return {name, "", help, [&target](const std::string& /*nothing*/) { target = true; }};
}

struct Command {
  /// What --help prints above the options.
  std::string usage;
  std::vector<Option> options;
};

/// Sets the options and returns the one file argument, if there is one. Exits after --help.
std::optional<std::string> parse_command_line(const Command& command, int argc, char** argv);

}  // namespace example
