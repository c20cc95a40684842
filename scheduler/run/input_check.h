#pragma once

#include <span>

#include "scheduler/plan/plan.h"

namespace upflow {

// Checks each input's kind, type and shape, and that extents which share a symbol agree.
Status CheckInputs(const Graph& graph, std::span<const Buffer* const> inputs);

// Whether a run was refused only because such extents differ. An input that is null takes its default.
bool IsAboutSharedExtents(const Status& refusal, const Plan& plan, std::span<const Buffer* const> inputs);

}  // namespace upflow
