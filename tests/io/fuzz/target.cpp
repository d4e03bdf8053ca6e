// The libFuzzer target. An input is a file, which is read with its checksums verified and with them ignored.
//
// Random bytes seldom get past a header's length, its extents and its checksums. So most mutations change one part of a
// file, and then write the rest to agree with it.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <random>

#include "every_reader.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace {

namespace io = tbe::detail::io;
using Random = std::minstd_rand;

class ScratchFolder {
 public:
  ScratchFolder() {
    if (::mkdtemp(path_.data()) == nullptr) std::abort();
  }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  std::string write(const std::string& bytes) const {
    std::ofstream(path_ + "/input", std::ios::binary) << bytes;
    return path_ + "/input";
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tbe-fuzz-XXXXXX";
};

const ScratchFolder scratch;

void mutate_bytes(std::string& bytes, std::size_t growth) {
  const std::size_t size = bytes.size();
  if (size + growth == 0) return;
  bytes.resize(size + growth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

/// Replaces one of the values in some JSON with a number at an edge, a word of the format, or a small number.
void mutate_value(std::string& json, Random& random) {
  constexpr std::array edges{"-1",
                             "0",
                             "32",
                             "64",
                             "65536",
                             "1048576",
                             "2147483647",
                             "2147483648",
                             "4294967295",
                             "4294967296",
                             "1e38",
                             "-0.0",
                             "true",
                             "false",
                             "null",
                             "[]",
                             "{}",
                             "\"\"",
                             "\"user\"",
                             "\"item\"",
                             "\"fp32\"",
                             "\"bf16\"",
                             "\"fp8\"",
                             "\"int2\"",
                             "\"delta\"",
                             "\"max\"",
                             "\"sequence\"",
                             "\"quantized\"",
                             "4611686018427387903",
                             "9223372036854775807"};
  const std::size_t before = json.find_first_of(":,[", random() % (json.size() + 1));
  const std::size_t after = json.find_first_of(",]}", before + 1);
  if (before == std::string::npos || after == std::string::npos) return;
  const std::size_t first = json.find_last_of(":,[", after - 1) + 1;
  json.replace(first, after - first,
               random() % 2 == 0 ? edges[random() % edges.size()] : std::to_string(random() % 20));
}

void mutate_json(std::string& json, Random& random) {
  if (random() % 4 == 0) return mutate_bytes(json, 256);
  for (auto count = 1 + random() % 2; count > 0; --count) mutate_value(json, random);
}

/// A file taken apart.
class Parts {
 public:
  bool read(const std::string& file) {
    io::TensorReader reader;
    path_ = scratch.write(file);
    if (!reader.open(path_, {tbe::Checksums::ignore}).ok()) return false;
    metadata_ = reader.metadata();
    for (const auto& [name, tensor] : reader.tensors()) {
      if (name == io::checksums_name || tensor.element_bytes() == 0) continue;
      tensors_[name] = tensor;
      data_[name].resize(static_cast<std::size_t>(tensor.bytes.size()));
      tbe::check(reader.read(name, {0, tensor.bytes.size()}, data_[name].data()));
    }
    return true;
  }

  /// Then gives the tensors the forms that the new manifest asks for.
  void mutate_manifest(Random& random) {
    std::string& source = metadata_[io::manifest_key];
    mutate_json(source, random);
    io::Manifest manifest;
    if (!io::read_manifest(source, manifest).empty() || !io::check_manifest(manifest).ok()) return;
    for (const io::Tensor& tensor : manifest.tensors()) tensors_[tensor.name] = tensor;
  }

  void mutate_tensor(Random& random) {
    if (data_.empty()) return;
    mutate_bytes(std::next(data_.begin(), static_cast<int>(random() % data_.size()))->second, 0);
  }

  /// With the right checksums. It is empty if it would be too large, or the writer refuses it.
  std::string write(std::size_t max_size) {
    std::vector<io::Tensor> list;
    for (const auto& [name, tensor] : tensors_) {
      if (static_cast<std::size_t>(tensor.bytes_needed()) > max_size) return "";
      data_[name].resize(static_cast<std::size_t>(tensor.bytes_needed()));
      list.push_back(tensor);
    }
    io::TensorWriter writer;
    if (!writer.open(path_, list, metadata_).ok()) return "";
    for (const auto& [name, bytes] : data_) tbe::check(writer.append(name, bytes.data(), tbe::detail::size_of(bytes)));
    tbe::check(writer.finish(metadata_));
    tbe::check(writer.publish());
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::string path_;
  io::Metadata metadata_;
  std::map<std::string, io::Tensor> tensors_;
  std::map<std::string, std::string> data_;
};

/// Keeps the header's length right, but not its checksum.
std::string with_mutated_header(const std::string& file, Random& random) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), std::min(file.size(), sizeof length));
  if (file.size() < 8 || length > file.size() - 8) return "";
  std::string header = file.substr(8, length);
  mutate_json(header, random);
  const std::uint64_t new_length = header.size();
  return std::string(reinterpret_cast<const char*>(&new_length), 8) + header + file.substr(8 + length);
}

std::string mutated(const std::string& file, std::size_t max_size, Random& random) {
  const auto choice = random() % 8;
  if (choice == 0) return with_mutated_header(file, random);
  Parts parts;
  if (choice == 1 || !parts.read(file)) return "";
  if (choice < 6) parts.mutate_manifest(random);
  if (choice >= 5) parts.mutate_tensor(random);
  return parts.write(max_size);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  Random random(seed);
  const std::string file = mutated({data, data + size}, max_size, random);
  if (file.empty() || file.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::copy(file.begin(), file.end(), data);
  return file.size();
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string path = scratch.write({data, data + size});
  // What gets past its checksums would only take the same way again without them.
  if (test::fuzz::EveryReader(path, tbe::Checksums::verify).run() == 0)
    test::fuzz::EveryReader(path, tbe::Checksums::ignore).run();
  return 0;
}
