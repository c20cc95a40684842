#include "scheduler/plan/bodies.h"

#include "graph/ops/control/control_flow.h"

namespace upflow {
namespace {

std::optional<Device*> SpaceOfInput(const Plan& body, size_t index) {
  const PlanInput& input = body.inputs[index];
  return input.is_read ? std::optional(input.only_read_on) : std::nullopt;
}

Device* SpaceOfResult(const Plan& body, size_t index) { return body.slots[body.outputs[index].where_computed].space; }

void PlaceIf(Bodies& bodies) {
  const Plan& then_branch = *bodies.plans[0];
  const Plan& else_branch = *bodies.plans[1];
  for (size_t index = 0; index < then_branch.inputs.size(); ++index) {
    const std::optional<Device*> a = SpaceOfInput(then_branch, index);
    const std::optional<Device*> b = SpaceOfInput(else_branch, index);
    if (a && b && a != b) continue;
    bodies.input_spaces[1 + index] = a ? a : b;
  }
  for (size_t index = 0; index < then_branch.outputs.size(); ++index) {
    Device* space = SpaceOfResult(then_branch, index);
    bodies.output_spaces[index] = space != nullptr ? space : SpaceOfResult(else_branch, index);
    bodies.results_on_device[index] = true;
  }
}

// The node's inputs are the body's. Its outputs are those of the body from `first_result` on, and the first of them are
// fed back to the inputs from `first_carried` on.
void PlaceLoop(size_t first_carried, size_t carried_count, size_t first_result, Bodies& bodies) {
  const Plan& body = *bodies.plans[0];
  for (size_t index = first_carried; index < body.inputs.size(); ++index) {
    bodies.input_spaces[index] = SpaceOfInput(body, index);
  }
  for (size_t index = 0; index < bodies.output_spaces.size(); ++index) {
    Device* space = SpaceOfResult(body, first_result + index);
    if (index < carried_count && SpaceOfInput(body, first_carried + index).value_or(space) != space) space = nullptr;
    bodies.output_spaces[index] = space;
    bodies.results_on_device[first_result + index] = space != nullptr;
  }
}

}  // namespace

bool HasBodies(const Node& node) { return node.Is("If") || node.Is("Loop") || node.Is("Scan"); }

Result<Bodies> CompileBodies(const Node& node, const BodyCompiler& compile) {
  Bodies bodies;
  for (const char* name : node.Is("If") ? std::vector{"then_branch", "else_branch"} : std::vector{"body"}) {
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, node.attributes.Body(name));
    UF_ASSIGN_OR_RETURN(bodies.plans.emplace_back(), compile(*graph).In("{}", name));
  }
  // Until found otherwise, all is on the host.
  bodies.input_spaces.assign(node.inputs.size(), std::optional<Device*>(nullptr));
  bodies.output_spaces.resize(node.outputs.size());
  bodies.results_on_device.resize(bodies.plans[0]->outputs.size());
  if (node.Is("If")) {
    PlaceIf(bodies);
  } else if (node.Is("Loop")) {
    UF_ASSIGN_OR_RETURN(const ops::Loop loop, ops::Parse<ops::Loop>(node));
    PlaceLoop(ops::Loop::kFirstCarried, loop.carried_count, /*first_result=*/1, bodies);
  } else {
    UF_ASSIGN_OR_RETURN(const ops::Scan scan, ops::Parse<ops::Scan>(node));
    if (!scan.batched) PlaceLoop(/*first_carried=*/0, scan.carried_count, /*first_result=*/0, bodies);
  }
  return bodies;
}

}  // namespace upflow
