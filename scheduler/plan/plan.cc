#include "scheduler/plan/plan.h"

#include "scheduler/device/runtime.h"

namespace upflow {

Memory Plan::MemoryOf(Device* space) const { return space != nullptr ? space->memory() : runtime().host_memory(); }

std::string Plan::OpsOf(const Step& step) const {
  if (step.kind == StepKind::kCopy) return slots[step.outputs[0]].space != nullptr ? "Upload" : "Download";
  std::vector<std::string_view> names;
  names.reserve(step.nodes.size());
  for (const NodeId node : step.nodes) names.push_back(graph.nodes[node].op);
  return names.empty() ? "ConvertLayout" : Joined(names, "+");
}

void ReportFallbacks(const Plan& plan) {
  std::map<std::pair<std::string, std::string>, std::vector<const Fallback*>> by_op_and_device;
  for (const Fallback& fallback : plan.fallbacks) by_op_and_device[{fallback.op, fallback.device}].push_back(&fallback);
  for (const auto& [kind, nodes] : by_op_and_device) {
    plan.runtime().log().Write(LogLevel::kWarning, "{} falls back to {} in {} node(s), such as \"{}\" ({})", kind.first,
                               kind.second, nodes.size(), nodes[0]->node, nodes[0]->reason);
  }
}

}  // namespace upflow
