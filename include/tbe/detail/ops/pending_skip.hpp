// Keeps the skip flag of a step that was never taken from dropping the next one.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/records.hpp"
#include "../../core/status.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Clears the record's `skip` flag when it goes out of scope, unless the call has succeeded. The guard stays on, so a
/// caller who tries again with the same gradient still stores only finite values.
template <class Device>
class PendingSkip {
 public:
  PendingSkip(StepRecord* record, const Device& device) : record_(record), device_(device) {}
  PendingSkip(const PendingSkip&) = delete;
  PendingSkip& operator=(const PendingSkip&) = delete;
  ~PendingSkip() {
    if (record_ != nullptr) clear();
  }

  /// Takes the result of the call, and returns it.
  Status keep_if_ok(const Status& status) {
    if (status.ok()) record_ = nullptr;
    return status;
  }

 private:
  TBE_DETAIL_OUT_OF_LINE void clear() const {
    const std::int32_t cleared = 0;
    static_cast<void>(device_.upload(&record_->skip, &cleared, sizeof cleared));
  }

  StepRecord* record_;
  const Device& device_;
};

}  // namespace detail
TBE_NAMESPACE_END
