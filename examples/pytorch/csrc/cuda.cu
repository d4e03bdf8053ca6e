#include "lookups.hpp"
#include "updates.hpp"

template struct tbe_torch::Lookups<tbe_torch::OnCuda>;
template struct tbe_torch::Updates<tbe_torch::OnCuda>;
