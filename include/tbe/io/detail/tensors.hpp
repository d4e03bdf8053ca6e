// What a safetensors header says: the file's strings, and the type, the shape and the place of each tensor.
#pragma once

#include "json.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline constexpr const char* metadata_key = "__metadata__";
inline constexpr std::int64_t longest_header = 16'000'000;
inline constexpr std::int64_t most_strings = 10'000;
inline constexpr std::int64_t most_dimensions = 64;

using Metadata = std::map<std::string, std::string>;

/// 0 for a type that this library does not know.
inline int bytes_of_dtype(const std::string& dtype) {
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  return dtype == "U8" || dtype == "I8" || dtype == "BOOL" ? 1 : 0;
}

struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;
  Range bytes{};                 // Counted from the end of the header.
  std::int64_t first_block = 0;  // Among the file's checksums.

  int element_bytes() const { return bytes_of_dtype(dtype); }

  /// -1 if that overflows.
  std::int64_t bytes_needed() const {
    std::int64_t product = element_bytes();
    for (const std::int64_t extent : shape)
      if (__builtin_mul_overflow(product, extent, &product)) return -1;
    return product;
  }

  /// As in "F32 [3, 4]".
  std::string form() const {
    std::string extents;
    for (const std::int64_t extent : shape) extents += text(extents.empty() ? "" : ", ", extent);
    return text(dtype, " [", extents, "]");
  }
};

struct Header {
  Metadata metadata;
  std::map<std::string, Tensor> tensors;

  /// Returns "" or, to follow "its header", why it is refused.
  TBE_DETAIL_COLD std::string parse(std::string source) {
    JsonDocument document;
    std::string cause = document.parse(std::move(source));
    if (!cause.empty()) return cause;
    std::string bad_key;
    Field(document, bad_key).each_member([&](const Field& entry) {
      if (entry.key() != metadata_key) {
        if (!entry.expect(tensors.emplace(entry.key(), parse_tensor(entry)).second))
          cause = text("has ", quote(entry.key()), " twice");
      } else if (!entry.is_null()) {
        entry.each_member([&](const Field& note) {
          metadata[note.key()] = note.string();
          if (!note.expect(size_of(metadata) <= most_strings))
            cause = text("has more strings than the limit of ", most_strings);
        });
      }
      if (cause.empty() && !bad_key.empty()) cause = text("has no valid ", bad_key, " in ", quote(entry.key()));
    });
    return cause;
  }

  TBE_DETAIL_COLD std::string dump() const {
    JsonObject entries{{metadata_key, metadata}};
    for (const auto& [name, tensor] : tensors) {
      const std::vector<std::int64_t> offsets{tensor.bytes.begin, tensor.bytes.end};
      entries[name] = JsonObject{{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", offsets}};
    }
    return Json(entries).text();
  }

 private:
  static Tensor parse_tensor(const Field& entry) {
    Tensor tensor{entry.key(), entry["dtype"].string(), {}};
    entry["dtype"].expect(tensor.dtype.size() <= 32);
    entry["shape"].each_element([&](const Field& extent) {
      if (extent.expect(size_of(tensor.shape) < most_dimensions)) tensor.shape.push_back(extent.integer());
    });
    std::vector<std::int64_t> ends;
    entry["data_offsets"].each_element([&](const Field& end) {
      if (end.expect(ends.size() < 2)) ends.push_back(end.integer(ends.empty() ? 0 : ends[0]));
    });
    if (entry["data_offsets"].expect(ends.size() == 2)) tensor.bytes = {ends[0], ends[1]};
    return tensor;
  }
};

TBE_DETAIL_IO_NAMESPACE_END
