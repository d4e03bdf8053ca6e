#include "lookups.hpp"

template struct tbe_torch::Lookups<tbe_torch::OnCpu>;
