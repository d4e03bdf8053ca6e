// How every example ends when something goes wrong.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <type_traits>

namespace example {

/// Calls `body` and returns the status for `main`: the one that `body` returns, if any. An exception is printed after
/// the program's name, and is a failure.
template <class Body>
int run_main(const char* program, Body body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return EXIT_SUCCESS;
    } else {
      return body();
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program, error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace example
