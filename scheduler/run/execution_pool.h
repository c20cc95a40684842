#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "scheduler/plan/plan.h"

namespace upflow {

struct Callees;
class Execution;

// The idle executions of one plan. Those that a burst has left behind go, one by one, as later runs do without them.
class ExecutionPool {
 public:
  ExecutionPool(const Plan& plan, const Callees& callees);
  ~ExecutionPool();

  std::unique_ptr<Execution> Take();
  void GiveBack(std::unique_ptr<Execution> execution);
  void Clear();

 private:
  struct Idle {
    std::unique_ptr<Execution> execution;
    uint64_t since;  // In runs.
  };

  const Plan& plan_;
  const Callees& callees_;
  std::mutex mutex_;
  std::vector<Idle> idle_;  // The latest comes last.
  uint64_t runs_ = 0;
};

}  // namespace upflow
