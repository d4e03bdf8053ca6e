// Checkpoints of an EmbeddingBags or a QuantizedBags, as safetensors files. This header needs nlohmann/json and POSIX.
//
// Each call returns when it is done. It throws an Error, and has a `try_` form that returns a FileStatus instead. The
// last argument, if given, replaces the owner's device for that call.
#pragma once

#include <string>

#include "../core/config.hpp"
#include "../embedding_bags.hpp"
#include "../quantized_bags.hpp"
#include "detail/foreign_tensor.hpp"
#include "detail/loading.hpp"
#include "detail/saving.hpp"
#include "file_info.hpp"
#include "file_status.hpp"
#include "options.hpp"

TBE_NAMESPACE_BEGIN

/// Writes all that resuming or serving needs. A save that fails or is killed leaves the old file whole. Lookups may
/// run beside it, and updates may not.
template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_save(const Bags& bags, const std::string& path, const SaveOptions& options = {},
                                           OptionalDevice<typename Bags::device_type> on = {}) {
  detail::io::OwnerView view = detail::io::view_of(bags, on.or_else(bags.device()));
  view.manifest.version = bags.version();
  if constexpr (!detail::io::is_quantized<Bags>)
    TBE_DETAIL_TRY(detail::io::read_step_record(bags.tables().step_record(), view));
  return detail::io::write_checkpoint(view, path, options.total_rows);
}

/// See `try_save`.
template <class Bags>
void save(const Bags& bags, const std::string& path, const SaveOptions& options = {},
          OptionalDevice<typename Bags::device_type> on = {}) {
  check(try_save(bags, path, options, on));
}

/// Fills each table, or shard of one, from whichever of `paths` (one, or a list) hold its rows. It checks everything
/// before any table changes. A QuantizedBags can also load training tables, which it quantizes.
template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_load(Bags& bags, const PathList& paths, const LoadOptions& options = {},
                                           OptionalDevice<typename Bags::device_type> on = {}) {
  const auto& device = on.or_else(bags.device());
  detail::io::OwnerView view = detail::io::view_of(bags, device);
  if constexpr (!detail::io::is_quantized<Bags>)
    TBE_DETAIL_TRY(detail::io::read_step_record(bags.tables().step_record(), view));
  TBE_DETAIL_TRY(detail::io::Loader(view, options).load(paths, detail::io::row_writer(bags, device)));
  if (options.weights_only) return {};
  if constexpr (!detail::io::is_quantized<Bags>) {
    // The owner keeps a copy of the seed on the host.
    TBE_DETAIL_TRY(bags.try_set_seed(view.manifest.record.seed, device));
    TBE_DETAIL_TRY(detail::io::write_step_record(view, bags.tables().step_record()));
  }
  bags.set_version(view.manifest.version);
  return {};
}

/// See `try_load`.
template <class Bags>
void load(Bags& bags, const PathList& paths, const LoadOptions& options = {},
          OptionalDevice<typename Bags::device_type> on = {}) {
  check(try_load(bags, paths, options, on));
}

/// The rows and columns of an F32, F16 or BF16 matrix in any safetensors file.
TBE_DETAIL_OUT_OF_LINE inline FileStatus try_tensor_shape(const std::string& path, const std::string& name,
                                                          Shape& shape) {
  detail::io::ForeignTensor tensor;
  TBE_DETAIL_TRY(tensor.open(path, name));
  shape = tensor.shape();
  return {};
}

/// See `try_tensor_shape`.
TBE_DETAIL_ERROR_ABI inline Shape tensor_shape(const std::string& path, const std::string& name) {
  Shape shape;
  check(try_tensor_shape(path, name, shape));
  return shape;
}

/// Sets one table's weights from such a matrix, as `write_rows` would. A shard takes its own rows of it.
template <class Bags>
TBE_DETAIL_OUT_OF_LINE FileStatus try_load_tensor(Bags& bags, int table, const std::string& path,
                                                  const std::string& name,
                                                  OptionalDevice<typename Bags::device_type> on = {}) {
  TBE_DETAIL_TRY(detail::check_table_number(bags.layout(), table));
  detail::io::ForeignTensor tensor;
  TBE_DETAIL_TRY(tensor.open(path, name));
  const auto& device = on.or_else(bags.device());
  return tensor.load(detail::io::view_of(bags, device), table, detail::io::row_writer(bags, device));
}

/// See `try_load_tensor`.
template <class Bags>
void load_tensor(Bags& bags, int table, const std::string& path, const std::string& name,
                 OptionalDevice<typename Bags::device_type> on = {}) {
  check(try_load_tensor(bags, table, path, name, on));
}

TBE_NAMESPACE_END
