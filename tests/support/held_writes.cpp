#include "held_writes.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace {

std::atomic<std::thread::id> holder_of_writes;
std::atomic<std::chrono::steady_clock::time_point> writes_held_until;

}  // namespace

test::HeldWrites::HeldWrites(std::chrono::milliseconds most) {
  holder_of_writes = std::this_thread::get_id();
  writes_held_until = std::chrono::steady_clock::now() + most;
}

test::HeldWrites::~HeldWrites() { writes_held_until = std::chrono::steady_clock::time_point(); }

bool test::HeldWrites::are_held() { return std::chrono::steady_clock::now() < writes_held_until.load(); }

/// Takes the place of the C library's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the library's names are reserved
extern "C" ssize_t pwrite(int file, const void* from, size_t bytes, off_t position) {
  while (test::HeldWrites::are_held() && holder_of_writes != std::this_thread::get_id())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  return ::syscall(SYS_pwrite64, file, from, bytes, position);
}
