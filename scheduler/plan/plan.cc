#include "scheduler/plan/plan.h"

#include <algorithm>
#include <set>

#include "scheduler/device/runtime.h"
#include "scheduler/plan/islands.h"

namespace upflow {
namespace {

// One line that names the cause, where one for each operator would bury it.
void ReportRetreat(const Plan& plan, const std::string& host, size_t followers) {
  std::map<std::string, std::set<std::string>> ops_by_reason;
  for (const Fallback& fallback : plan.fallbacks) {
    if (fallback.reason != kNotWorthCopies) ops_by_reason[fallback.reason].insert(fallback.op);
  }
  std::vector<std::string> causes;
  causes.reserve(ops_by_reason.size());
  for (const auto& [reason, ops] : ops_by_reason) causes.push_back(fmt::format("{} ({})", Joined(ops), reason));
  const auto stays = [&](const Step& step) { return step.device == plan.devices[0].get(); };
  plan.runtime().log().Write(
      LogLevel::kWarning, "{} the model falls back to {}: {} node(s) of {}, and {} more that are not worth the copies",
      std::ranges::any_of(plan.steps, stays) ? "part of" : "all of", host, plan.fallbacks.size() - followers,
      Joined(causes, " and "), followers);
}

}  // namespace

bool Step::TakesUpdates() const { return std::ranges::any_of(operands, &KernelOperand::is_updated); }

Memory Plan::MemoryOf(Device* space) const { return space != nullptr ? space->memory() : runtime().host_memory(); }

std::string Plan::OpsOf(const Step& step) const {
  if (step.kind == StepKind::kCopy) return slots[step.outputs[0]].space != nullptr ? "Upload" : "Download";
  std::vector<std::string_view> names;
  names.reserve(step.nodes.size());
  for (const NodeId node : step.nodes) names.push_back(graph.nodes[node].op);
  return names.empty() ? "ConvertLayout" : Joined(names, "+");
}

void ReportFallbacks(const Plan& plan) {
  const auto follows = [](const Fallback& fallback) { return fallback.reason == kNotWorthCopies; };
  if (const auto first = std::ranges::find_if(plan.fallbacks, follows); first != plan.fallbacks.end()) {
    return ReportRetreat(plan, first->device, std::ranges::count_if(plan.fallbacks, follows));
  }
  std::map<std::pair<std::string, std::string>, std::vector<const Fallback*>> by_op_and_device;
  for (const Fallback& fallback : plan.fallbacks) by_op_and_device[{fallback.op, fallback.device}].push_back(&fallback);
  for (const auto& [kind, nodes] : by_op_and_device) {
    plan.runtime().log().Write(LogLevel::kWarning, "{} falls back to {} in {} node(s), such as \"{}\" ({})", kind.first,
                               kind.second, nodes.size(), nodes[0]->node, nodes[0]->reason);
  }
}

}  // namespace upflow
