#pragma once

#include <optional>
#include <vector>

#include "scheduler/run/arena_plan.h"

namespace upflow {

// How much room each item of an arena gets, learnt from the runs so far. Sizes that creep up get headroom, so the plan
// changes only now and then. One large run does not count, and a bound that runs have stopped using comes down.
class ArenaBounds {
 public:
  // These two take the bytes that a run needed, by item: 0 for one that belongs in no arena.
  void FitExactly(std::vector<size_t> needs);
  // Returns whether that run would fit now.
  bool Observe(const std::vector<size_t>& needs);

  // Whether to call Observe() also after a run whose needs are those of the last.
  bool is_loose() const { return loose_runs_ > 0; }
  // Changes with the capacities, and is 0 while there are none.
  uint64_t version() const { return version_; }
  // Null while there are no capacities.
  const ArenaPlan* PlanFor(const Plan& plan, const Routing& routing);

 private:
  std::vector<size_t> capacities_;
  std::optional<ArenaPlan> plan_;
  uint64_t version_ = 0;
  int loose_runs_ = 0;
  int outlier_is_remembered_for_ = 0;  // Runs.
};

}  // namespace upflow
