// A click log to learn from when there is no file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "criteo/click_log.hpp"

namespace example {

/// Values are skewed as in real logs. Clicks depend on single values, and on pairs that no linear model can learn.
std::vector<Impression> generate_click_log(std::size_t size, std::uint64_t seed);

}  // namespace example
