// The safetensors container: the length of a header, that header in JSON, and the tensors' bytes end to end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/span.hpp"
#include "../../detail/integers.hpp"
#include "files.hpp"
#include "json_fields.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tbe: files need a little-endian host");

inline constexpr std::int64_t length_bytes = 8;
inline constexpr std::int64_t longest_header = 100'000'000;  // The format's own limit.

using Metadata = std::map<std::string, std::string>;

struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;
  Range bytes{};  // Counted from the end of the header.

  /// 0 for the types that this library never reads.
  int element_bytes() const {
    if (dtype == "I64") return 8;
    if (dtype == "F32" || dtype == "I32") return 4;
    if (dtype == "F16" || dtype == "BF16") return 2;
    return dtype == "U8" ? 1 : 0;
  }

  /// -1 if that overflows.
  std::int64_t bytes_needed() const {
    std::int64_t product = element_bytes();
    for (const std::int64_t extent : shape) {
      if (__builtin_mul_overflow(product, extent, &product)) return -1;
    }
    return product;
  }

  /// As in "F32 [3, 4]".
  std::string form() const {
    std::string extents;
    for (const std::int64_t extent : shape) extents += text(extents.empty() ? "" : ", ", extent);
    return text(dtype, " [", extents, "]");
  }
};

class TensorReader {
 public:
  /// Checks every claim of the header against the size of the file.
  TBE_DETAIL_COLD FileStatus open(const std::string& path) {
    TBE_DETAIL_TRY(file_.open(path));
    Json header;
    TBE_DETAIL_TRY(read_header(header));
    std::string bad_key;
    for (const Field& entry : Field(header, bad_key).members()) {
      if (entry.key() == "__metadata__") {
        if (header[entry.key()].is_null()) continue;
        for (const Field& note : entry.members()) metadata_[note.key()] = note.string();
      } else {
        tensors_[entry.key()] = parse_tensor(entry);
      }
      if (!bad_key.empty()) return bad_file(path, "its header has no valid ", bad_key, " in ", quote(entry.key()));
    }
    return check_extents();
  }

  const std::string& path() const { return file_.path(); }
  const Metadata& metadata() const { return metadata_; }

  const Tensor* find(const std::string& name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  /// The first few names, for a message.
  std::string some_names() const {
    std::string names;
    int listed = 0;
    for (const auto& [name, tensor] : tensors_) {
      if (++listed > 8) return text(names, " and ", tensors_.size() - 8, " more");
      names += text(names.empty() ? "" : ", ", quote(name));
    }
    return names.empty() ? "none" : names;
  }

  /// Some of the bytes of a tensor that the file is known to have.
  FileStatus read(const std::string& name, Range bytes, void* to) const {
    return file_.read(data_start_ + find(name)->bytes.begin + bytes.begin, to, bytes.size());
  }

 private:
  FileStatus read_header(Json& header) {
    if (file_.size() < length_bytes) return bad_file(path(), "it is truncated: it has only ", file_.size(), " bytes");
    std::uint64_t length = 0;
    TBE_DETAIL_TRY(file_.read(0, &length, length_bytes));
    if (length > longest_header)
      return bad_file(path(), "it is not a safetensors file: its header would take ", length, " bytes");
    data_start_ = length_bytes + static_cast<std::int64_t>(length);
    if (data_start_ > file_.size())
      return bad_file(path(), "it is truncated: it has ", file_.size(), " bytes, but its header needs ", data_start_);
    std::string source(length, ' ');
    TBE_DETAIL_TRY(file_.read(length_bytes, source.data(), size_of(source)));
    header = parse_json(source);
    return header.is_object() ? FileStatus()
                              : bad_file(path(), "it is not a safetensors file: its header is not a JSON object");
  }

  static Tensor parse_tensor(const Field& entry) {
    Tensor tensor{entry.key(), entry["dtype"].string(), {}};
    for (const Field& extent : entry["shape"].elements()) tensor.shape.push_back(extent.integer());
    const Field offsets = entry["data_offsets"];
    if (const std::vector<Field> ends = offsets.elements(); offsets.expect(ends.size() == 2))
      tensor.bytes = {ends[0].integer(), ends[1].integer(ends[0].integer())};
    return tensor;
  }

  FileStatus check_extents() const {
    std::multimap<std::pair<std::int64_t, std::int64_t>, const Tensor*> in_order;
    for (const auto& [name, tensor] : tensors_) in_order.insert({{tensor.bytes.begin, tensor.bytes.end}, &tensor});
    std::int64_t end = 0;
    for (const auto& [place, tensor] : in_order) {
      if (tensor->element_bytes() != 0 && tensor->bytes_needed() != tensor->bytes.size()) {
        return bad_file(path(), "tensor ", quote(tensor->name), " is ", tensor->form(), ", but has ",
                        tensor->bytes.size(), " bytes");
      }
      if (tensor->bytes.begin != end)
        return bad_file(path(), "tensor ", quote(tensor->name), " does not start where the one before it ends");
      end = tensor->bytes.end;
    }
    const std::int64_t needed = data_start_ + end;
    if (needed == file_.size()) return {};
    return bad_file(path(), needed > file_.size() ? "it is truncated" : "it is too long", ": it has ", file_.size(),
                    " bytes, but its tensors end at ", needed);
  }

  InputFile file_;
  std::int64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, Tensor> tensors_;
};

class TensorWriter {
 public:
  TBE_DETAIL_COLD FileStatus open(const std::string& path, std::vector<Tensor> tensors, const Metadata& metadata) {
    // Widest first, so that each is aligned for a reader that maps the file.
    std::stable_sort(tensors.begin(), tensors.end(),
                     [](const Tensor& a, const Tensor& b) { return a.element_bytes() > b.element_bytes(); });
    std::int64_t end = 0;
    for (const Tensor& tensor : tensors) {
      if (!is_utf8(tensor.name))
        return cannot_save(Code::invalid_argument, path, "the name ", quote(tensor.name), " is not UTF-8");
      if (!next_byte_.emplace(tensor.name, end).second)
        return cannot_save(Code::invalid_argument, path, "two tensors would be named ", quote(tensor.name));
      const std::int64_t begin = std::exchange(end, end + tensor.bytes_needed());
      header_[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
    }
    header_bytes_ = round_up(size_of(header_with(metadata)), length_bytes);
    if (header_bytes_ > longest_header)
      return cannot_save(Code::limit_exceeded, path, "its header would be past the limit of ", longest_header,
                         " bytes");
    return file_.open(path);
  }

  const std::string& path() const { return file_.path(); }

  /// The next bytes of a tensor.
  FileStatus append(const std::string& name, const void* from, std::int64_t bytes) {
    std::int64_t& next = next_byte_[name];
    return file_.write(length_bytes + header_bytes_ + std::exchange(next, next + bytes), from, bytes);
  }

  /// `metadata` may differ from what `open` was given, but not in its length.
  FileStatus commit(const Metadata& metadata) {
    std::string header = header_with(metadata);
    header.resize(static_cast<std::size_t>(header_bytes_), ' ');
    TBE_DETAIL_TRY(file_.write(length_bytes, header.data(), header_bytes_));
    TBE_DETAIL_TRY(file_.write(0, &header_bytes_, length_bytes));
    return file_.commit();
  }

 private:
  std::string header_with(const Metadata& metadata) {
    header_["__metadata__"] = metadata;
    return dump_json(header_);
  }

  OutputFile file_;
  Json header_;
  std::int64_t header_bytes_ = 0;
  std::map<std::string, std::int64_t> next_byte_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
