#pragma once

#include <memory>

#include "scheduler/plan/compile_options.h"
#include "scheduler/plan/plan.h"

namespace upflow {

// Place, lower, build, group. The graph's types must be inferred.
Result<std::unique_ptr<const Plan>> CompilePlan(Graph graph, const CompileOptions& options);

}  // namespace upflow
