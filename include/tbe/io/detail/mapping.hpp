// A file in the address space, and memory that grows without moving, on POSIX.
#pragma once

#include <sys/mman.h>
#include <sys/uio.h>

#include "safetensors.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline std::int64_t page_bytes() {
  static const std::int64_t bytes = ::sysconf(_SC_PAGESIZE);
  return bytes;
}

/// Reserved addresses. Only those that are made usable count as memory, and those start as zeros.
class Region {
 public:
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    if (size_ != 0) ::munmap(data_, static_cast<std::size_t>(size_));
  }

  std::byte* data() const { return data_; }
  std::int64_t usable() const { return usable_; }

  Status reserve(std::int64_t bytes) {
    bytes = round_up(bytes + 1, page_bytes());
    void* start = ::mmap(nullptr, static_cast<std::size_t>(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return lack_of(bytes);
    data_ = static_cast<std::byte*>(start);
    size_ = bytes;
    return {};
  }

  /// Makes usable at least the first `bytes`.
  Status extend(std::int64_t bytes) {
    if (bytes <= usable_) return {};
    bytes = min(round_up(bytes, page_bytes()), size_);
    if (::mprotect(data_ + usable_, static_cast<std::size_t>(bytes - usable_), PROT_READ | PROT_WRITE) != 0)
      return lack_of(bytes - usable_);
    usable_ = bytes;
    return {};
  }

  /// Spares some usable bytes a fault for each of their pages.
  void populate([[maybe_unused]] Range bytes) const {
#ifdef MADV_POPULATE_WRITE
    const std::int64_t first = bytes.begin / page_bytes() * page_bytes();
    ::madvise(data_ + first, static_cast<std::size_t>(bytes.end - first), MADV_POPULATE_WRITE);
#endif
  }

  /// Puts some pages of a file at `place`, which is the end of what is usable or beyond.
  bool map(std::int64_t place, int file, Range pages) {
    const auto length = static_cast<std::size_t>(pages.size());
    if (length != 0 &&
        ::mmap(data_ + place, length, PROT_READ, MAP_SHARED | MAP_FIXED, file, pages.begin) == MAP_FAILED)
      return false;
    // A fault would otherwise read a hundred neighbours of each row.
    ::posix_madvise(data_ + place, length, POSIX_MADV_RANDOM);
    usable_ = place + round_up(pages.size(), page_bytes());
    return true;
  }

 private:
  static Status lack_of(std::int64_t bytes) {
    return {Code::out_of_memory, "out of memory: cannot map {} bytes for an opened table or a background save", bytes};
  }

  std::byte* data_ = nullptr;
  std::int64_t size_ = 0;
  std::int64_t usable_ = 0;
};

/// A file that stays open, and so stays the same even if another takes its name.
class MappedFile {
 public:
  FileStatus open(const TensorReader& file) {
    TBE_DETAIL_TRY(file.input().duplicate(descriptor_));
#ifdef POSIX_FADV_RANDOM
    ::posix_fadvise(descriptor_.number(), 0, 0, POSIX_FADV_RANDOM);
#endif
    TBE_DETAIL_TRY(whole_.reserve(file.size()));
    return whole_.map(0, descriptor_.number(), {0, file.size()}) ? FileStatus()
                                                                 : file.input().failure(system_error_text());
  }

  int number() const { return descriptor_.number(); }

  /// Whether the byte at this place can be read without the disk.
  bool is_resident(std::int64_t place) const {
#ifdef RWF_NOWAIT
    // `mincore` tells a process nothing of a file that it may not write, but not every file system has this call.
    char byte = 0;
    const iovec one{&byte, 1};
    if (::preadv2(descriptor_.number(), &one, 1, place, RWF_NOWAIT) >= 0) return true;
    if (errno == EAGAIN) return false;
#endif
#ifdef __linux__
    unsigned char state = 1;
#else
    char state = 1;
#endif
    ::mincore(whole_.data() + place / page_bytes() * page_bytes(), 1, &state);
    return (state & 1) != 0;
  }

  /// Starts to read these bytes, and does not wait.
  void request(Range bytes) const {
    const std::int64_t first = bytes.begin / page_bytes() * page_bytes();
    ::posix_madvise(whole_.data() + first, static_cast<std::size_t>(bytes.end - first), POSIX_MADV_WILLNEED);
  }

  /// The same for many, with each page once and neighbours together.
  void request(std::vector<Range>& places) const {
    std::sort(places.begin(), places.end(), [](Range a, Range b) { return a.begin < b.begin; });
    for (std::size_t next = 0; next < places.size();) {
      Range joined = places[next++];
      for (; next < places.size() && places[next].begin / page_bytes() <= divide_up(joined.end, page_bytes()); ++next)
        joined.end = max(joined.end, places[next].end);
      request(joined);
    }
    places.clear();
  }

 private:
  Descriptor descriptor_;
  Region whole_;
};

/// One tensor of a MappedFile, or memory that stands for it.
template <class T>
struct MappedArray {
  Region region;
  T* data = nullptr;
  std::int64_t start = -1;  // In the file, if it lies there.

  /// At least `spare` reserved bytes follow it. One that is not aligned for its elements is copied.
  FileStatus open(const MappedFile& mapped, const TensorReader& file, const Tensor& named, std::int64_t spare = 0) {
    constexpr std::int64_t huge_page = 2 << 20;
    const Tensor& tensor = *file.find(named.name);
    const Range pages{file.start_of(tensor) / page_bytes() * page_bytes(), file.start_of(tensor) + tensor.bytes.size()};
    TBE_DETAIL_TRY(region.reserve(huge_page + pages.size() + page_bytes() + spare));
    if (file.start_of(tensor) % tensor.element_bytes() != 0) {
      TBE_DETAIL_TRY(region.extend(tensor.bytes.size()));
      return file.read(tensor.name, {0, tensor.bytes.size()}, data = reinterpret_cast<T*>(region.data()));
    }
    // Only where the address and the place in the file agree can the system use a huge page of its cache.
    const auto first = static_cast<std::int64_t>(
        (static_cast<std::uintptr_t>(pages.begin) - reinterpret_cast<std::uintptr_t>(region.data())) % huge_page);
    start = file.start_of(tensor);
    data = reinterpret_cast<T*>(region.data() + first + (start - pages.begin));
    return region.map(first, mapped.number(), pages) ? FileStatus() : file.input().failure(system_error_text());
  }

  /// Where some of its elements are in the file. That is nowhere for memory.
  Range place_of(std::int64_t first, std::int64_t count = 1) const {
    constexpr std::int64_t size = sizeof(T);
    return start < 0 ? Range{} : Range{start + first * size, start + (first + count) * size};
  }
};

TBE_DETAIL_IO_NAMESPACE_END
