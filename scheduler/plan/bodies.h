#pragma once

#include <functional>
#include <memory>

#include "scheduler/plan/plan.h"

namespace upflow {

using BodyCompiler = std::function<Result<std::unique_ptr<const Plan>>(const Graph& body)>;

bool HasBodies(const Node& node);

// Compiles the bodies like any graph, and chooses each value's memory so that it stays where they work on it.
Result<Bodies> CompileBodies(const Node& node, const BodyCompiler& compile);

}  // namespace upflow
