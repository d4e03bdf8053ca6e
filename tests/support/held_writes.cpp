#include "held_writes.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace {

std::atomic<std::thread::id> holder_of_writes;

}  // namespace

test::HeldWrites::HeldWrites() { holder_of_writes = std::this_thread::get_id(); }
test::HeldWrites::~HeldWrites() { holder_of_writes = std::thread::id(); }

/// Takes the place of the C library's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the library's names are reserved
extern "C" ssize_t pwrite(int file, const void* from, size_t bytes, off_t position) {
  while (holder_of_writes != std::thread::id() && holder_of_writes != std::this_thread::get_id())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  return ::syscall(SYS_pwrite64, file, from, bytes, position);
}
