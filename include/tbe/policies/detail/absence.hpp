// How optimizers measure the time for which a row has been absent.
#pragma once

#include "../../core/config.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A float cannot count further, so a state slot keeps steps from 1 to this and round again. 0 means never.
inline constexpr std::int64_t step_period = 1 << 24;

TBE_HOST_DEVICE float step_mark(std::int64_t number) {
  return static_cast<float>(static_cast<std::int32_t>((number - 1) & (step_period - 1)) + 1);
}

/// The steps from a row's mark to step `number`. It is 1 if there is no mark, or the count has been set back past it.
TBE_HOST_DEVICE float steps_since(float mark, std::int64_t number) {
  const float gap = step_mark(number) - mark;
  if (mark == 0 || (gap < 0 && number <= step_period)) return 1;
  return gap < 0 ? gap + float{step_period} : gap;
}

/// Moves a row's mark to step `number`, and returns the steps since the old one.
TBE_HOST_DEVICE float advance_mark(float& mark, std::int64_t number) {
  const float gap = steps_since(mark, number);
  mark = step_mark(number);
  return gap;
}

TBE_DETAIL_NAMESPACE_END
