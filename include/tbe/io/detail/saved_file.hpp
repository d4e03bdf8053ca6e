// Opening a file that this library wrote.
#pragma once

#include <string>

#include "../../core/config.hpp"
#include "format.hpp"
#include "safetensors.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Once it is open, it has every tensor that its manifest implies.
struct SavedFile : TensorReader {
  Manifest manifest;

  TBE_DETAIL_COLD FileStatus open(const std::string& file, const Reading& reading) {
    TBE_DETAIL_TRY(TensorReader::open(file, reading));
    TBE_DETAIL_TRY(check_format_version());
    const auto source = metadata().find(manifest_key);
    if (metadata().count(format_key) == 0 || source == metadata().end())
      return bad_file(file, "tbe did not write it; load_tensor reads any safetensors file");
    if (const std::string cause = read_manifest(source->second, manifest); !cause.empty())
      return bad_file(file, "its metadata ", cause);
    if (const Status status = check_manifest(manifest); !status.ok()) return bad_file(file, status.message());
    for (const Tensor& wanted : manifest.tensors()) {
      const Tensor* found = find(wanted.name);
      if (found == nullptr) return bad_file(file, "it lacks the tensor ", quote(wanted.name));
      if (found->dtype != wanted.dtype || found->shape != wanted.shape)
        return bad_file(file, "tensor ", quote(wanted.name), " is ", found->form(), ", not ", wanted.form());
    }
    return {};
  }
};

}  // namespace detail::io
TBE_NAMESPACE_END
