#pragma once

#include <cstdint>
#include <functional>

#include "graph/base/status.h"

namespace upflow {

// Code here knows no runtime. While this exists, the loops that its thread starts below may use those of one.
class LentThreads {
 public:
  // Calls `body`, which does not throw, once for each index, and returns when all calls have.
  using Loop = std::function<void(int64_t count, const std::function<void(int64_t)>& body)>;

  explicit LentThreads(Loop loop);
  ~LentThreads();
  LentThreads(const LentThreads&) = delete;
  LentThreads& operator=(const LentThreads&) = delete;

  // Gives the error of the lowest index that has one.
  static Status ForEach(int64_t count, const std::function<Status(int64_t)>& body);

 private:
  const Loop loop_;
  const LentThreads* const outer_;
};

}  // namespace upflow
