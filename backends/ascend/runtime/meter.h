#pragma once

#include <upflow/backend.h>

#include <cstdint>
#include <mutex>

namespace upflow::ascend {

// What a device has been asked to do. Any thread may use it.
class Meter {
 public:
  using Total = uint64_t ufb_activity::*;

  void Add(Total total, uint64_t amount = 1) {
    const std::lock_guard lock(mutex_);
    totals_.*total += amount;
  }

  ufb_activity Read() const {
    const std::lock_guard lock(mutex_);
    return totals_;
  }

 private:
  mutable std::mutex mutex_;
  ufb_activity totals_{.struct_size = sizeof(ufb_activity)};
};

}  // namespace upflow::ascend
