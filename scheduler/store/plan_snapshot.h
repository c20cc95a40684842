#pragma once

// From a plan to its saved form, and back.

#include <memory>
#include <string_view>
#include <vector>

#include "graph/base/mapped_file.h"
#include "scheduler/plan/compile.h"
#include "scheduler/store/saved_plan.h"

namespace upflow {

// The weights of a plan and its bodies, end to end. Each is on an aligned offset, and a shared one is there once.
struct WeightsImage {
  std::vector<const Storage*> weights;
  uint64_t size = 0;

  // Those on a device are downloaded into `copies`.
  Result<std::vector<std::string_view>> Parts(std::vector<Tensor>& copies) const;
};

// Refuses a plan in which a fusion failed to build: that may work the next time.
Result<SavedPlan> Snapshot(const Decisions& decisions, WeightsImage& image);

// With `may_share`, weights on the host stay in `image`. Else they are put where a compile would have put them.
Result<std::unique_ptr<const Plan>> Revive(SavedPlan saved, const SharedBytes& image, bool may_share,
                                           const CompileOptions& options);

}  // namespace upflow
