// The folder, which is all that a trainer and its servers share. tbe gives a file its name only once it is whole.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <system_error>

#include "common/numbers.hpp"

namespace example {

/// The low half of a version counts the deltas that have led to it.
inline std::uint32_t number_of(std::uint64_t version) { return static_cast<std::uint32_t>(version); }

struct Folder {
  std::string path;

  /// The checkpoint that the trainer resumes from.
  std::string training() const { return path + "/training.safetensors"; }
  /// The quantized checkpoint that servers open.
  std::string quantized() const { return path + "/quantized.safetensors"; }
  /// The delta that leads to the version of this number.
  std::string delta(std::uint32_t number) const { return path + "/" + std::to_string(number) + ".delta"; }

  /// The deltas that are there now, by their numbers.
  std::map<std::uint32_t, std::string> deltas() const {
    std::map<std::uint32_t, std::string> found;
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      const std::filesystem::path& file = entry.path();
      const auto number = parse_number<std::uint32_t>(file.stem().string());
      if (number && file.extension() == ".delta") found[*number] = file;
    }
    return found;
  }

  /// Makes the folder, and keeps other trainers out of it until this process ends.
  void claim() const {
    std::filesystem::create_directories(path);
    const int lock = ::open((path + "/lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (lock >= 0 && ::flock(lock, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) throw std::runtime_error("another trainer is using " + path);
    throw std::system_error(errno, std::generic_category(), "cannot lock " + path);
  }
};

}  // namespace example
