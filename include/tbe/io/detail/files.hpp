// Reading a file at any position, and replacing one atomically, on POSIX.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <system_error>

#include "../file_status.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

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

/// The descriptors of the files that one call reads. It keeps only the few that were used last, so that a load can
/// have more files than a process may hold open. Nothing but its constructor allocates.
class OpenFiles {
 public:
  static constexpr std::size_t most = 32;

  OpenFiles() { entries_.reserve(most); }

  std::int64_t new_key() { return ++last_key_; }

  /// -1 if it has been closed.
  int find(std::int64_t key) {
    const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& one) { return one.key == key; });
    if (found == entries_.end()) return -1;
    std::rotate(found, found + 1, entries_.end());
    return entries_.back().file.number();
  }

  /// -1, with errno set, on failure.
  int open(std::int64_t key, const std::string& path) {
    for (bool full = entries_.size() == most;; full = true) {
      if (full) entries_.erase(entries_.begin());
      // Without O_NONBLOCK a pipe would wait for a writer before it could be refused.
      const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
      if (number >= 0) entries_.push_back({key, Descriptor(number)});
      if (number >= 0 || entries_.empty() || (errno != EMFILE && errno != ENFILE)) return number;
    }
  }

 private:
  struct Entry {
    std::int64_t key;
    Descriptor file;
  };

  std::vector<Entry> entries_;  // The last used comes last.
  std::int64_t last_key_ = 0;
};

/// Never reads from a file that a save has put in its place: it keeps the old one, or fails if it had to close that.
class InputFile {
 public:
  FileStatus open(const std::string& path, std::shared_ptr<OpenFiles> open_files) {
    path_ = path;
    open_files_ = std::move(open_files);
    key_ = open_files_->new_key();
    int number = -1;
    return open_as(number, about_);
  }

  const std::string& path() const { return path_; }
  std::int64_t size() const { return about_.st_size; }

  /// For a caller who keeps it open. No other file may have been read since this was opened.
  FileStatus duplicate(Descriptor& copy) const {
    copy = Descriptor(::fcntl(open_files_->find(key_), F_DUPFD_CLOEXEC, 0));
    return copy.is_open() ? FileStatus() : failure(system_error_text());
  }

  FileStatus failure(const std::string& cause) const { return cannot_load(Code::io_error, path_, cause); }

  FileStatus read(std::int64_t position, void* to, std::int64_t bytes) const {
    int number = open_files_->find(key_);
    if (number < 0 && bytes > 0) {
      struct stat now {};
      TBE_DETAIL_TRY(open_as(number, now));
      if (identity(now) != identity(about_)) return failure("it was replaced while it was being read");
    }
    for (std::int64_t done = 0; done < bytes;) {
      const auto count =
          ::pread(number, static_cast<std::byte*>(to) + done, static_cast<std::size_t>(bytes - done), position + done);
      if (count == 0) return bad_file(path_, "it was truncated while it was being read");
      if (count < 0 && errno != EINTR) return failure(system_error_text());
      done += max<std::int64_t>(count, 0);
    }
    return {};
  }

 private:
  static std::array<std::int64_t, 5> identity(const struct stat& about) {
#ifdef __APPLE__
    const timespec& changed = about.st_mtimespec;
#else
    const timespec& changed = about.st_mtim;
#endif
    return {static_cast<std::int64_t>(about.st_dev), static_cast<std::int64_t>(about.st_ino), about.st_size,
            changed.tv_sec, changed.tv_nsec};
  }

  FileStatus open_as(int& number, struct stat& about) const {
    number = open_files_->open(key_, path_);
    if (number < 0 || ::fstat(number, &about) != 0) return failure(system_error_text());
    return S_ISREG(about.st_mode) ? FileStatus() : failure("it is not a regular file");
  }

  std::string path_;
  std::shared_ptr<OpenFiles> open_files_;
  std::int64_t key_ = 0;
  struct stat about_ {};
};

/// Written as `path.partial`, and renamed once it is on disk. That name is fixed, so that killed saves leave one file
/// behind at most; a lock keeps two saves from sharing it.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    if (owns_partial_) ::unlink(partial_.c_str());
  }

  FileStatus open(const std::string& path) {
    path_ = path;
    if (path.empty()) return cannot_save(Code::invalid_argument, "a file", "its path is empty");
    TBE_DETAIL_TRY(find_target());
    partial_ = target_ + ".partial";
    folder_ = folder_of(target_) + ".";
    struct stat old {};
    const bool replaces = ::stat(target_.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) return failure("it is not a regular file");

    file_ = Descriptor(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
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

  FileStatus flush() { return ::fsync(file_.number()) == 0 ? FileStatus() : failure(system_error_text()); }

  FileStatus publish(bool keeps_partial = false) {
    owns_partial_ = !keeps_partial;
    if (std::rename(partial_.c_str(), target_.c_str()) != 0)
      return failure(system_error_text() +
                     (keeps_partial ? "; the other files are out, so rename " + partial_ + " to finish" : ""));
    owns_partial_ = false;
    is_in_place_ = true;
    // The new name outlasts a power cut only once its folder is on disk. Not every folder can be read or synced.
    const Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!folder.is_open() || ::fsync(folder.number()) == 0 || errno == EINVAL) return {};
    return failure("it is in place, but its folder is not on disk: " + system_error_text());
  }

  bool is_in_place() const { return is_in_place_; }

 private:
  /// Empty, or with its last slash.
  static std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

  /// A symbolic link stays, and what it leads to is written, even if that does not exist yet.
  FileStatus find_target() {
    constexpr int most_links = 40;
    target_ = path_;
    std::array<char, PATH_MAX> next{};
    for (int links = 0; links <= most_links; ++links) {
      const auto length = ::readlink(target_.c_str(), next.data(), next.size());
      if (length <= 0) return {};
      target_ = (next[0] == '/' ? "" : folder_of(target_)) + std::string(next.data(), static_cast<std::size_t>(length));
    }
    return failure(std::generic_category().message(ELOOP));
  }

  FileStatus failure(const std::string& cause) const { return cannot_save(Code::io_error, path_, cause); }

  /// A file system that has no locks counts as having given one.
  bool lock() const {
    if (::flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    // The save that held the lock may have renamed this very file since it was opened.
    struct stat opened {};
    struct stat named {};
    return ::fstat(file_.number(), &opened) == 0 && ::stat(partial_.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  std::string path_;
  std::string target_;
  std::string partial_;
  std::string folder_;
  Descriptor file_;
  bool owns_partial_ = false;
  bool is_in_place_ = false;
};

TBE_DETAIL_IO_NAMESPACE_END
