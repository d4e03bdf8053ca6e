// tbe_torch._native. Importing it registers the operators; it has only what needs no tensor.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "combinations.hpp"

namespace tbe_torch {
namespace {

using Slots = std::vector<std::tuple<std::string, float, bool>>;

/// The name, the initial value and whether it is per weight, for each state slot. It checks the choice and the
/// settings.
Slots state_slots(const std::string& name, const std::string& table_type,
                  const std::map<std::string, double>& settings) {
  Slots slots;
  Trainers::dispatch({name, table_type}, [&](auto policy, auto /*element*/) {
    using Policy = Of<decltype(policy)>;
    [[maybe_unused]] const auto optimizer = Optimizer{name, settings}.as<Policy>();
    if constexpr (!std::is_same_v<Policy, tbe::Sgd>) {
      tbe::check(optimizer.check());
      for (const tbe::StateSlot& slot : optimizer.state().slots)
        slots.emplace_back(slot.name, slot.initial, slot.per_weight);
    }
  });
  return slots;
}

}  // namespace
}  // namespace tbe_torch

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception<tbe::Error>(module, "SettingError", PyExc_ValueError);
  module.def("state_slots", tbe_torch::state_slots);
}
