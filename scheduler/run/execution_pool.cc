#include "scheduler/run/execution_pool.h"

#include "scheduler/run/execution.h"

namespace upflow {
namespace {

constexpr uint64_t kMostIdleRuns = 512;

}  // namespace

ExecutionPool::ExecutionPool(const Plan& plan, const Callees& callees) : plan_(plan), callees_(callees) {}

ExecutionPool::~ExecutionPool() = default;

std::unique_ptr<Execution> ExecutionPool::Take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<Execution>(plan_, callees_);
  }
  std::unique_ptr<Execution> execution = std::move(idle_.back().execution);
  idle_.pop_back();
  return execution;
}

void ExecutionPool::GiveBack(std::unique_ptr<Execution> execution) {
  std::unique_ptr<Execution> surplus;  // Ends outside the lock.
  const std::scoped_lock lock(mutex_);
  idle_.push_back({.execution = std::move(execution), .since = ++runs_});
  if (runs_ - idle_.front().since < kMostIdleRuns) return;
  surplus = std::move(idle_.front().execution);
  idle_.erase(idle_.begin());
}

void ExecutionPool::Clear() {
  std::vector<Idle> surplus;
  const std::scoped_lock lock(mutex_);
  surplus.swap(idle_);
}

}  // namespace upflow
