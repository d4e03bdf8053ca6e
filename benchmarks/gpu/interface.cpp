// What the C interface has on a GPU, beyond ../compare/interface.cpp. card.py mirrors it.
//
// An exception ends the process, with its message.
#include <string>

#include "card.hpp"

extern "C" {

const char* tbe_card_name() {
  static const std::string name = bench::card_name();
  return name.c_str();
}

double tbe_free_bytes() { return static_cast<double>(bench::free_bytes()); }

double tbe_copy_rate() { return bench::copy_rate(); }

double tbe_bus_rate() { return bench::bus_rate(); }

void tbe_time_calls(void (*queue)(int), int rounds, bench::Timing* timing) {
  *timing = bench::time_calls(queue, rounds);
}
}
