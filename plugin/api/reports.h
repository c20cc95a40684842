#pragma once

// The JSON reports of upflow.h.

#include <string>
#include <vector>

#include "graph/onnx/outline.h"
#include "scheduler/plan/plan.h"
#include "scheduler/queue/run_control.h"

namespace upflow::api {

std::string DevicesReport(Runtime& runtime);
std::string CacheReport(const Runtime& runtime);
std::string MetadataReport(const ModelInterface& interface);
std::string OutlineReport(const ModelOutline& outline);
std::string RelationsReport(const Graph& graph);
std::string PlanReport(const Plan& plan, const Runtime& runtime);
std::string ProfileReport(const std::vector<ProfileEntry>& profile);

}  // namespace upflow::api
