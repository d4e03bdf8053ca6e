// Reordering and regrouping column blocks.
#pragma once

#include <vector>

#include "device.hpp"

namespace tbe_torch {

template <class T>
struct Permuter {
  static void permute(Permuter* /*none*/, PermuteCall& call) {
    const auto permutation = tbe::PooledPermutation::regroup(runs_of(call.widths, call.input_blocks),
                                                             runs_of(call.order, call.output_blocks));
    const auto sources = matrices_of(call.sources);
    const auto targets = matrices_of(call.targets);
    const Device device = device_of(call.on);
    tbe::check(call.backward != 0 ? tbe::ops::permute_pooled_backward(permutation, sources, targets, device)
                                  : tbe::ops::permute_pooled(permutation, sources, targets, device));
  }

 private:
  /// Cuts a list into consecutive runs, since an operator's schema has no lists of lists.
  static tbe::PooledPermutation::Lists runs_of(const Array& values, const Array& lengths) {
    tbe::PooledPermutation::Lists runs;
    const int* next = values.span<int>().data();
    for (const int length : lengths.span<int>()) {
      runs.emplace_back(next, next + length);
      next += length;
    }
    return runs;
  }

  static std::vector<tbe::MatrixView<T>> matrices_of(const Array& arrays) {
    std::vector<tbe::MatrixView<T>> views;
    for (const Array& array : arrays.span<Array>()) views.push_back(array.matrix<T>());
    return views;
  }
};

}  // namespace tbe_torch
