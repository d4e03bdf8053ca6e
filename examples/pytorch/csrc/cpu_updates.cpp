#include "updates.hpp"

template struct tbe_torch::Updates<tbe_torch::OnCpu>;
