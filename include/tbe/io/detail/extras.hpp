// The caller's own tensors and strings. They lie in a file under their own names, beside those of the library.
#pragma once

#include "transfers.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline bool is_reserved_key(const std::string& key) { return key == manifest_key || key.rfind("tbe_", 0) == 0; }

inline Tensor tensor_of(const std::string& name, const TensorView& view) {
  return {name, view.info().dtype, view.info().shape};
}

/// Returns "" or what is wrong with a view.
TBE_DETAIL_COLD inline std::string flaw_in(const std::string& name, const TensorView& view) {
  const Tensor tensor = tensor_of(name, view);
  const auto& contents = Access::contents(view);
  const bool negative = std::any_of(tensor.shape.begin(), tensor.shape.end(), [](auto extent) { return extent < 0; });
  if (negative || tensor.bytes_needed() != contents.bytes)
    return text("the view of tensor ", quote(name), " is ", tensor.form(), ", but has ",
                contents.bytes / tensor.element_bytes(), " elements");
  return contents.data == nullptr && contents.bytes != 0 ? text("the view of tensor ", quote(name), " is null") : "";
}

/// Adds the caller's tensors and strings to those that a file is to have.
TBE_DETAIL_COLD inline FileStatus describe_extras(const std::string& path, const SaveOptions& options,
                                                  std::vector<Tensor>& tensors, Metadata& metadata) {
  const auto refuse = [&](const std::string& cause) { return cannot_save(Code::invalid_argument, path, cause); };
  for (const auto& [name, view] : options.tensors) {
    if (const std::string flaw = flaw_in(name, view); !flaw.empty()) return refuse(flaw);
    tensors.push_back(tensor_of(name, view));
  }
  for (const auto& [key, value] : options.strings) {
    if (is_reserved_key(key))
      return refuse(text("the key ", quote(key), R"( is reserved, as are "tbe" and all that start with "tbe_")"));
    if (!is_utf8(key) || !is_utf8(value))
      return refuse(text("the string ", quote(key), " is not UTF-8; save other bytes as a tensor"));
    metadata[key] = value;
  }
  return {};
}

/// The tensors of a file that are the caller's.
TBE_DETAIL_COLD inline std::map<std::string, TensorInfo> extra_tensors(const SavedFile& file) {
  std::map<std::string, TensorInfo> extras;
  for (const auto& [name, tensor] : file.tensors()) extras[name] = {tensor.dtype, tensor.shape};
  for (const Tensor& ours : file.manifest.tensors()) extras.erase(ours.name);
  extras.erase(checksums_name);
  return extras;
}

/// Queues the filling of a view from a file that has a tensor of its name.
TBE_DETAIL_COLD inline FileStatus add_view(const TensorReader& file, const Tensor& saved, const TensorView& view,
                                           Transfers& transfers) {
  const auto& contents = Access::contents(view);
  std::string flaw = flaw_in(saved.name, view);
  if (contents.is_const) flaw = text("the view of tensor ", quote(saved.name), " is of const elements");
  if (!flaw.empty()) return cannot_load(Code::invalid_argument, file.path(), flaw);
  if (saved.dtype != view.info().dtype || saved.shape != view.info().shape)
    return bad_file(file.path(), "tensor ", quote(saved.name), " is ", saved.form(), ", but its view is ",
                    tensor_of(saved.name, view).form());
  transfers.add_tensor(file, saved, const_cast<void*>(contents.data));
  return {};
}

/// Finds what a load asks for in any of its files. Those that have the same name must agree, since nothing says which
/// of them is meant.
class ExtrasLoader {
 public:
  ExtrasLoader(Span<const SavedFile> files, Transfers& transfers) : files_(files), transfers_(transfers) {}

  TBE_DETAIL_COLD FileStatus add(const LoadOptions& options) {
    std::map<std::string, const SavedFile*> with_tensor;
    std::map<std::string, const SavedFile*> with_string;
    for (const SavedFile& file : files_) {
      for (const auto& [name, tensor] : file.tensors()) {
        if (options.tensors.count(name) == 0) continue;
        const auto [first, is_new] = with_tensor.emplace(name, &file);
        if (!is_new) TBE_DETAIL_TRY(check_same_tensor(*first->second, file, tensor));
      }
      for (const auto& [key, value] : file.metadata()) {
        if (options.strings.count(key) == 0) continue;
        const SavedFile& first = *with_string.emplace(key, &file).first->second;
        if (first.metadata().find(key)->second != value) return differs(first, file, "string " + quote(key));
      }
    }
    for (const auto& [name, view] : options.tensors) {
      const SavedFile* file = with_tensor[name];
      if (file == nullptr) return missing("tensor " + quote(name));
      TBE_DETAIL_TRY(add_view(*file, *file->find(name), view, transfers_));
    }
    for (const auto& [key, target] : options.strings) {
      if (target == nullptr) return invalid("a pointer in LoadOptions::strings is null");
      if (with_string[key] == nullptr) return missing("string " + quote(key));
      transfers_.add_step([to = target, value = with_string[key]->metadata().find(key)->second]() mutable {
        to->swap(value);
        return Status();
      });
    }
    return {};
  }

 private:
  /// By their checksums where they have any, so that a tensor which every shard saved is read only once.
  static FileStatus check_same_tensor(const SavedFile& first, const SavedFile& file, const Tensor& tensor) {
    const Tensor& other = *first.find(tensor.name);
    std::vector<std::uint32_t> ours;
    std::vector<std::uint32_t> theirs;
    TBE_DETAIL_TRY(file.block_checksums(tensor, ours));
    TBE_DETAIL_TRY(first.block_checksums(other, theirs));
    return tensor.form() == other.form() && ours == theirs ? FileStatus()
                                                           : differs(first, file, "tensor " + quote(tensor.name));
  }

  static FileStatus differs(const SavedFile& first, const SavedFile& file, const std::string& what) {
    return bad_file(file.path(), "its ", what, " is not that of ", first.path());
  }

  FileStatus missing(const std::string& what) const {
    return bad_file(files_[0].path(), files_.size() == 1 ? "it has no " : "neither it nor any other file has a ", what);
  }

  Span<const SavedFile> files_;
  Transfers& transfers_;
};

/// Tensors and strings that have been read, and wait for the moment at which the caller is to see them.
class HeldExtras {
 public:
  TBE_DETAIL_COLD FileStatus read(const SavedFile& file, const LoadOptions& wanted) {
    Transfers transfers([&](void* to, const void* from, std::size_t size) {
      const auto* bytes = static_cast<const std::byte*>(from);
      parts_.emplace_back(to, std::vector(bytes, bytes + size));
      return Status();
    });
    LoadOptions options = wanted;
    for (const auto& [key, target] : wanted.strings)
      if (target != nullptr) options.strings[key] = &strings_[target];
    TBE_DETAIL_TRY(ExtrasLoader({&file, 1}, transfers).add(options));
    return transfers.run();
  }

  template <class Device>
  Status hand_over(const Device& device) const {
    for (const auto& [to, value] : strings_) *to = value;
    for (const auto& [to, bytes] : parts_) TBE_DETAIL_TRY(device.copy(to, bytes.data(), bytes.size()));
    return {};
  }

 private:
  std::vector<std::pair<void*, std::vector<std::byte>>> parts_;
  std::map<std::string*, std::string> strings_;
};

TBE_DETAIL_IO_NAMESPACE_END
