#pragma once

#include <functional>

#include "graph/base/status.h"

namespace upflow {

// While this exists, the load on its thread can be cancelled. A run has its RunControl instead.
class Cancellation {
 public:
  // `is_asked` may be null.
  explicit Cancellation(std::function<bool()> is_asked);
  ~Cancellation();
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;

  // Once it has failed it always does, so a caller that has another way out may drop the error.
  static Status Check();

 private:
  const std::function<bool()> is_asked_;
  Cancellation* const outer_;
  bool is_cancelled_ = false;
};

}  // namespace upflow
