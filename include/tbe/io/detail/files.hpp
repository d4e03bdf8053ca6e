// Reading a file at any position, and replacing one atomically, on POSIX.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "../../core/config.hpp"
#include "../../detail/integers.hpp"
#include "messages.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

inline std::string system_error_text() { return std::generic_category().message(errno); }

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

/// Stays the same file if a save replaces it meanwhile.
class InputFile {
 public:
  FileStatus open(const std::string& path) {
    path_ = path;
    // Without O_NONBLOCK a pipe would wait for a writer before it could be refused.
    file_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat about {};
    if (!file_.is_open() || ::fstat(file_.number(), &about) != 0) return failure(system_error_text());
    if (!S_ISREG(about.st_mode)) return failure("it is not a regular file");
    size_ = about.st_size;
    return {};
  }

  const std::string& path() const { return path_; }
  std::int64_t size() const { return size_; }

  FileStatus read(std::int64_t position, void* to, std::int64_t bytes) const {
    for (std::int64_t done = 0; done < bytes;) {
      const auto count = ::pread(file_.number(), static_cast<std::byte*>(to) + done,
                                 static_cast<std::size_t>(bytes - done), position + done);
      if (count == 0) return bad_file(path_, "it was truncated while it was being read");
      if (count < 0 && errno != EINTR) return failure(system_error_text());
      done += max<std::int64_t>(count, 0);
    }
    return {};
  }

 private:
  FileStatus failure(const std::string& cause) const {
    return {Status(Code::io_error, "cannot load"), text(" ", path_, ": ", cause)};
  }

  std::string path_;
  Descriptor file_;
  std::int64_t size_ = 0;
};

/// Written as `path.partial`, and renamed once it is on disk. That name is fixed, so that killed saves leave one file
/// behind at most; a lock keeps two saves from sharing it.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    if (owns_partial_) ::unlink(partial().c_str());
  }

  FileStatus open(const std::string& path) {
    path_ = path;
    if (path.empty()) return cannot_save(Code::invalid_argument, "a file", "its path is empty");
    // A symbolic link stays, and what it leads to is replaced.
    const std::unique_ptr<char, void (*)(void*)> resolved(::realpath(path.c_str(), nullptr), std::free);
    target_ = resolved != nullptr ? resolved.get() : path;
    struct stat old {};
    const bool replaces = ::stat(target_.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) return failure("it is not a regular file");

    file_ = Descriptor(::open(partial().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
    if (!file_.is_open()) return failure(system_error_text());
    owns_partial_ = lock();
    if (!owns_partial_) return failure("another save to it is in progress");
    // Some file systems have no permissions to keep.
    if (replaces) static_cast<void>(::fchmod(file_.number(), (old.st_mode & 0777) | 0600));
    return ::ftruncate(file_.number(), 0) == 0 ? FileStatus() : failure(system_error_text());
  }

  const std::string& path() const { return path_; }

  FileStatus write(std::int64_t position, const void* from, std::int64_t bytes) {
    for (std::int64_t done = 0; done < bytes;) {
      const auto count = ::pwrite(file_.number(), static_cast<const std::byte*>(from) + done,
                                  static_cast<std::size_t>(bytes - done), position + done);
      if (count < 0 && errno != EINTR) return failure(system_error_text());
      done += max<std::int64_t>(count, 0);
    }
    return {};
  }

  FileStatus commit() {
    if (::fsync(file_.number()) != 0 || std::rename(partial().c_str(), target_.c_str()) != 0)
      return failure(system_error_text());
    owns_partial_ = false;
    // The new name outlasts a power cut only once its folder is on disk. Not every folder can be read or synced.
    const Descriptor folder(::open((target_.substr(0, target_.rfind('/') + 1) + ".").c_str(), O_RDONLY | O_CLOEXEC));
    if (!folder.is_open() || ::fsync(folder.number()) == 0 || errno == EINVAL) return {};
    return failure("it is in place, but its folder is not on disk: " + system_error_text());
  }

 private:
  std::string partial() const { return target_ + ".partial"; }
  FileStatus failure(const std::string& cause) const { return cannot_save(Code::io_error, path_, cause); }

  /// A file system that has no locks counts as having given one.
  bool lock() const {
    if (::flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    // The save that held the lock may have renamed this very file since it was opened.
    struct stat opened {};
    struct stat named {};
    return ::fstat(file_.number(), &opened) == 0 && ::stat(partial().c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  std::string path_;
  std::string target_;
  Descriptor file_;
  bool owns_partial_ = false;
};

}  // namespace detail::io
TBE_NAMESPACE_END
