#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// The calls that CANN has refused too late for phase 1 to tell: at their launch, or in the compiler. Whoever lowers the
// same nodes again learns of them here. Any thread may call it.
class Refusals {
 public:
  void Note(const AnyCall& call, const Status& refusal);
  // Ok if the call has not been refused.
  Status Of(const AnyCall& call) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Status> by_signature_;
};

}  // namespace upflow::ascend
