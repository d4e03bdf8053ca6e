// Turns exceptions into a Status. They come from the host's allocator, and from the caller's own functions.
#pragma once

#include <exception>
#include <mutex>
#include <new>
#include <stdexcept>

#include "../../core/status.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A copy of `text` that lasts for ever, as a Status needs. Equal texts share one, and all share a fixed room.
TBE_DETAIL_COLD inline const char* lasting_copy(const char* text) {
  static std::mutex turn;
  static char room[8192];
  const std::lock_guard<std::mutex> lock(turn);
  char* copy = room;
  while (*copy != '\0' && std::strcmp(copy, text) != 0) copy += std::strlen(copy) + 1;
  if (*copy != '\0') return copy;
  const std::size_t size = std::strlen(text) + 1;
  if (size == 1 || size >= static_cast<std::size_t>(room + sizeof room - copy)) return "its text was not kept";
  return static_cast<char*>(std::memcpy(copy, text, size));
}

#ifdef __cpp_exceptions
/// Call it in a handler.
TBE_DETAIL_COLD inline Status status_of_exception() {
  // The cancellation of a thread unwinds like an exception, and must go on.
  if (!std::current_exception()) throw;
  const Status no_memory(Code::out_of_memory, "out of memory: cannot allocate on the host");
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return no_memory;
  } catch (const std::length_error&) {
    return no_memory;
  } catch (const std::exception& error) {
    return Status(Code::device_error, "an exception stopped the call: {name}").about(lasting_copy(error.what()));
  } catch (...) {
    return {Code::device_error, "an exception that is no std::exception stopped the call"};
  }
}

/// Returns an expression, which is a Status or can be made from one, or else the cause of its exception. It undoes
/// nothing, so a call must allocate all that it needs before its first write.
#define TBE_DETAIL_RETURN_OR_CAUSE(...)   \
  try {                                   \
    return __VA_ARGS__;                   \
  } catch (...) {                         \
    return detail::status_of_exception(); \
  }
#else
#define TBE_DETAIL_RETURN_OR_CAUSE(...) return __VA_ARGS__;
#endif

template <class Call>
TBE_DETAIL_ERROR_ABI auto without_throwing(const Call& call) -> decltype(call()){TBE_DETAIL_RETURN_OR_CAUSE(call())}

TBE_DETAIL_NAMESPACE_END
