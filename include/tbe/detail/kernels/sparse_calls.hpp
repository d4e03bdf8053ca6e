// The calls on sparse gradients, and how the kernels of every device read a gradient in either of its forms.
#pragma once

#include "kept_calls.hpp"
#include "step.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

TBE_HOST_DEVICE bool is_compact(const SparseGradient& gradient) { return !gradient.starts.empty(); }

/// The floats that a gradient has room for.
TBE_HOST_DEVICE std::int64_t floats_in(const SparseGradient& gradient) {
  return gradient.values.rows * gradient.values.cols;
}

/// Where an entry's values start, counted from those of the gradient.
TBE_HOST_DEVICE std::int64_t start_of_entry(const SparseGradient& gradient, std::int64_t entry) {
  return is_compact(gradient) ? gradient.starts[entry] : entry * gradient.values.stride;
}

TBE_HOST_DEVICE float* values_of_entry(const SparseGradient& gradient, std::int64_t entry) {
  return gradient.values.data + start_of_entry(gradient, entry);
}

TBE_HOST_DEVICE bool has_good_count(const SparseGradient& gradient) {
  return *gradient.count >= 0 && static_cast<std::size_t>(*gradient.count) <= gradient.tables.size();
}

TBE_HOST_DEVICE bool has_good_start(const SparseGradient& gradient, std::int64_t entry, int dim) {
  return !is_compact(gradient) || (gradient.starts[entry] >= 0 && gradient.starts[entry] <= gradient.values.cols - dim);
}

TBE_HOST_DEVICE Fault entry_fault(const TableList& tables, const SparseGradient& gradient, std::int32_t number,
                                  std::int32_t entry) {
  const std::int32_t table = gradient.tables[entry];
  const std::int64_t row = gradient.rows[entry];
  const bool exists =
      table >= 0 && table < tables.table_count &&
      (tables.tables[table].keys != nullptr ? row != no_row : tables.tables[table].resolver.ids.resolve(row).present);
  if (!exists) return gradient_fault(number, {table, row, entry});
  const int dim = tables.tables[table].dim;
  if (has_good_start(gradient, entry, dim)) return {};
  return gradient_fault(number, {table, no_row, entry}, gradient.starts[entry], dim);
}

/// Where summed rows go instead of to an optimizer: into `dense` if it is set, otherwise into `sparse`. The starts of a
/// compact result are written before any row is opened.
struct GradientStore {
  SparseGradient sparse;
  float* dense;
  const std::int32_t* not_finite = nullptr;  // Of a merge: what its plan has set.

  /// Writes the key of the result's `entry`, if it has keys, and returns where the values go.
  TBE_HOST_DEVICE float* open_row(const TableInfo& table, std::int32_t number, std::int64_t row,
                                  std::int64_t entry) const {
    if (dense != nullptr) return dense + table.weights_before + row * table.dim;
    sparse.tables[entry] = number;
    sparse.rows[entry] = row;
    return values_of_entry(sparse, entry);
  }

  TBE_HOST_DEVICE std::int64_t columns(const TableInfo& table) const {
    return dense != nullptr || is_compact(sparse) ? table.dim : sparse.values.cols;
  }

  /// Writes the count of a sparse result, and says whether its entries are to be written.
  TBE_HOST_DEVICE bool start(std::int32_t entries) const {
    if (dense != nullptr) return true;
    const bool finite = not_finite == nullptr || *not_finite == 0;
    *sparse.count = finite ? entries : SparseGradient::not_finite;
    return finite;
  }
};

template <class grad_t>
struct StoreCall {
  Reduction<grad_t> reduction;
  GradientStore store;
};

/// Counts the floats in the distinct rows of a plan.
struct CountFloatsCall {
  TableList tables;
  Capacity capacity;
  Span<std::byte> plan_storage;
  std::int64_t* floats;  // Starts at 0.
};

/// Fills the plan of `reduction`, whose gradient is the lowest of these gradients' values, unless they are kept.
struct MergePlanCall {
  Reduction<float> reduction;
  Span<const SparseGradient> gradients;  // On the host.
  std::int32_t* not_finite;              // Is set to 1 if a gradient is marked so. If it is null, that is a fault.
  /// Optional: replaces the gradients' rows, end to end by their capacities. An entry with `no_row` is left out.
  const std::int64_t* rows = nullptr;
};

TBE_HOST_DEVICE Fault count_fault(const SparseGradient& gradient, std::int32_t number, bool takes_not_finite) {
  const bool fine = has_good_count(gradient) || (takes_not_finite && *gradient.count == SparseGradient::not_finite);
  return fine ? Fault{} : gradient_fault(number, {-1, no_row, -1}, *gradient.count);
}

/// Takes a gradient's norm, and then either gives it out or clips the gradient. What is out of range in the gradient is
/// passed over, and left for the update to report.
struct NormCall {
  /// A GPU sums the entries in slices that depend only on their number, and so not on the grid.
  static constexpr int most_slices = 8192;
  static constexpr std::size_t scratch_bytes = (most_slices + 64) * sizeof(double);

  SparseGradient gradient;
  TableList tables;
  NormClip clip;
  double* result;  // If it is set, nothing is clipped.
  double* sums;    // Of squares, for each slice.
  /// If it is set, it stands for the values of the gradient, and `kept_factor` receives any factor to scale it by.
  KeptSum* kept = nullptr;
  double* kept_factor = nullptr;
  Span<std::byte> kept_scratch{};
  bool guards = false;  // It only raises the skip flag, for a marked gradient or one that the guard refuses.

  TBE_HOST_DEVICE bool sums_squares() const { return clip.norms.empty(); }
  TBE_HOST_DEVICE bool reads_values() const { return !guards || guard_is_on(tables.step); }

  TBE_HOST_DEVICE Range entries() const {
    return {0, has_good_count(gradient) && reads_values() ? *gradient.count : 0};
  }

  /// The number of an entry's values. A frozen table takes no step, so it has none in the norm.
  TBE_HOST_DEVICE int width(std::int64_t entry, bool for_norm) const {
    const std::int32_t table = gradient.tables[entry];
    if (table < 0 || table >= tables.table_count) return 0;
    const int dim = tables.tables[table].dim;
    if (!has_good_start(gradient, entry, dim)) return 0;
    return for_norm && !guards && tables.step != nullptr && is_frozen(*tables.step, table) ? 0 : dim;
  }

  TBE_HOST_DEVICE Span<float> values(std::int64_t entry, bool for_norm) const {
    const int count = width(entry, for_norm);
    return {count == 0 ? nullptr : values_of_entry(gradient, entry), count};
  }

  /// In double precision, no square of a float overflows or vanishes. `squares` is the total of `sums`, or 0.
  TBE_HOST_DEVICE double norm(double squares) const {
    if (*gradient.count == SparseGradient::not_finite) return NAN;
    for (const double part : clip.norms) squares += part * part;
    return ::sqrt(clip.other_squares == nullptr ? squares : squares + *clip.other_squares);
  }

  /// NaN if the norm is not finite. It is a float where that loses no digits, so that the caller scales by the same.
  TBE_HOST_DEVICE double factor(double norm) const {
    if (!is_finite(static_cast<float>(norm * 0x1p-128))) return NAN;
    const double exact = norm > clip.max_norm ? clip.max_norm / norm : 1;
    return exact < 0x1p-126 ? exact : static_cast<float>(exact);
  }

  /// Whether the values are to be multiplied by the factor.
  TBE_HOST_DEVICE bool scales(double by) const {
    return result == nullptr && !guards && is_finite(static_cast<float>(by)) && by < 1;
  }

  /// One thread calls this. It changes the count only if nothing is scaled.
  TBE_HOST_DEVICE void report(double norm) const {
    if (result != nullptr) {
      *result = norm;
      return;
    }
    const auto applied = static_cast<float>(factor(norm));
    if (guards) {
      if (!is_finite(applied)) tables.step->skip = 1;
      return;
    }
    if (clip.factor != nullptr) *clip.factor = applied;
    if (!is_finite(applied) && has_good_count(gradient)) *gradient.count = SparseGradient::not_finite;
  }
};

TBE_DETAIL_NAMESPACE_END
