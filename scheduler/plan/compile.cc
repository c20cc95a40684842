#include "scheduler/plan/compile.h"

#include <algorithm>

#include "graph/base/cancellation.h"
#include "graph/passes/merge_projections.h"
#include "scheduler/device/runtime.h"
#include "scheduler/plan/bodies.h"
#include "scheduler/plan/grouping.h"
#include "scheduler/plan/segments.h"
#include "scheduler/plan/weights.h"

namespace upflow {
namespace {

// What a compile and a restore do differently.
struct PlanSource {
  BodyCompiler plan_of_body;
  std::function<Status(const Lowering&, Plan&)> place_weights;
};

// Lowers and builds until every kernel exists: a fused one that fails is replaced by its nodes.
Result<Lowering> BuildKernels(const CompileOptions& options, Decisions& decisions, Plan& plan) {
  Placement& placement = decisions.placement;
  Runtime& runtime = options.device->runtime();
  ParallelBuild build(runtime, *options.stats, options.on_progress, options.bundle.get());
  while (true) {
    UF_ASSIGN_OR_RETURN(Lowering lowering, Lower(placement, plan));
    const std::vector<Result<KernelPtr>> kernels = build.Run(lowering.requests);
    UF_RETURN_IF_ERROR(Cancellation::Check());
    std::vector<size_t> to_unfuse;
    for (size_t index = 0; index < kernels.size(); ++index) {
      Step& step = plan.steps[lowering.kernels[index].step];
      const Status status =
          kernels[index].status().In("{}: building {} for {}", step.label, plan.OpsOf(step), step.device->name());
      if (status.ok()) {
        step.kernel = *kernels[index];
      } else if (step.nodes.size() > 1) {
        runtime.log().Write(LogLevel::kWarning, "{}; its operators will run unfused", status);
        to_unfuse.push_back(lowering.kernels[index].group);
      } else {
        return status;
      }
    }
    if (to_unfuse.empty()) {
      build.Count();
      decisions.kernels = build.DigestOfKeys();
      return lowering;
    }
    decisions.has_unfused = true;
    UF_RETURN_IF_ERROR(Unfuse(plan.graph, options, to_unfuse, placement));
  }
}

// Before the lowering, which keeps a value in the memory where a body wants it.
Status AddBodies(const PlanSource& source, Plan& plan) {
  for (NodeId id = 0; id < std::ssize(plan.graph.nodes); ++id) {
    Node& node = plan.graph.nodes[id];
    if (!HasBodies(node)) continue;
    UF_ASSIGN_OR_RETURN(plan.bodies[id], CompileBodies(node, source.plan_of_body).In("{}", node));
    DropWeightsOfBodies(node);
  }
  return Ok();
}

void NoteFallbacks(const Placement& placement, Plan& plan) {
  plan.fallbacks = placement.fallbacks;
  for (const auto& [node, bodies] : plan.bodies) {
    for (const std::shared_ptr<const Plan>& body : bodies.plans) {
      plan.fallbacks.insert(plan.fallbacks.end(), body->fallbacks.begin(), body->fallbacks.end());
    }
  }
}

void WarnOfDeferredKernels(const Plan& plan) {
  for (const Step& step : plan.steps) {
    if (!step.is_deferred) continue;
    plan.runtime().log().Write(
        LogLevel::kWarning,
        "{} cannot be precompiled, as its structure is unknown until it runs; it will need the compiler", step.label);
  }
}

void NoteDevices(const CompileOptions& options, Plan& plan) {
  // Bodies and deferred kernels may use devices that no kernel of this graph does.
  for (const CompileOptions::Rule& rule : options.rules) plan.devices.push_back(rule.device);
  for (const std::shared_ptr<Device>& device : plan.devices) {
    if (device->is_host()) {
      plan.host_alignment = std::max(plan.host_alignment, device->info().alignment);
    } else {
      plan.blocks_on = device.get();
    }
  }
}

void NoteWhereInputsAreRead(Plan& plan) {
  // Inputs have the first slots.
  std::vector<std::optional<Device*>> readers(plan.inputs.size());
  const auto note = [&](SlotId slot, Device* space) {
    if (slot == kNoSlot || plan.slots[slot].root >= std::ssize(readers)) return;
    std::optional<Device*>& known = readers[plan.slots[slot].root];
    known = known.value_or(space) == space ? space : nullptr;
  };
  for (const Step& step : plan.steps) {
    for (const SlotId input : step.inputs) note(input, step.kind == StepKind::kCopy ? step.device : nullptr);
  }
  for (const PlanOutput& output : plan.outputs) note(output.on_host, nullptr);
  for (size_t index = 0; index < readers.size(); ++index) {
    plan.inputs[index].is_read = readers[index].has_value();
    plan.inputs[index].only_read_on = readers[index].value_or(nullptr);
  }
}

bool IsFixed(const Type& type) {
  return type.kind == Kind::kTensor && type.shape && StaticExtents(*type.shape) &&
         (!type.contents || StaticExtents(*type.contents));
}

// All that follows the placement.
Result<std::unique_ptr<const Plan>> Assemble(Graph graph, Decisions& decisions, const CompileOptions& options,
                                             const PlanSource& source) {
  auto plan = std::make_unique<Plan>();
  decisions.plan = plan.get();
  plan->graph = std::move(graph);
  for (const Node& node : plan->graph.nodes) plan->ops.push_back(FindOp(node));
  for (const Value& value : plan->graph.values) plan->has_fixed_type.push_back(IsFixed(value.type));
  UF_RETURN_IF_ERROR(AddBodies(source, *plan));
  UF_ASSIGN_OR_RETURN(const Lowering lowering, BuildKernels(options, decisions, *plan));
  plan->devices = decisions.placement.devices;
  plan->may_fall_back = options.may_fall_back;
  NoteFallbacks(decisions.placement, *plan);
  NoteDevices(options, *plan);
  if (options.bundle != nullptr && options.bundle->is_collecting()) WarnOfDeferredKernels(*plan);
  UF_RETURN_IF_ERROR(source.place_weights(lowering, *plan));
  GroupSteps(*plan);
  NoteWhereInputsAreRead(*plan);
  FindSegments(*plan);
  return plan;
}

}  // namespace

Result<std::unique_ptr<const Plan>> CompilePlan(Graph graph, const CompileOptions& options, Decisions& decisions) {
  // The host's kernels read sibling weights where they lie.
  if (options.may_fuse && options.rules.empty() && !options.device->is_host())
    UF_RETURN_IF_ERROR(MergeProjections(graph));
  UF_ASSIGN_OR_RETURN(decisions.placement, Place(graph, options));
  const auto compile_body = [&](const Graph& body) {
    return CompilePlan(body, options, decisions.bodies.emplace_back());
  };
  const auto place_weights = [&](const Lowering& lowering, Plan& plan) -> Status {
    UF_ASSIGN_OR_RETURN(decisions.weights, PlaceWeights(lowering, plan));
    return Ok();
  };
  return Assemble(std::move(graph), decisions, options, {compile_body, place_weights});
}

Result<std::unique_ptr<const Plan>> RestorePlan(PlanRecipe recipe, const std::shared_ptr<const void>& owner_of_weights,
                                                const CompileOptions& options) {
  Decisions decisions{.placement = std::move(recipe.placement)};
  size_t next_body = 0;
  const auto restore_body = [&](const Graph& /*body*/) {
    return RestorePlan(std::move(recipe.bodies.at(next_body++)), owner_of_weights, options);
  };
  const auto restore_weights = [&](const Lowering& lowering, Plan& plan) -> Status {
    if (decisions.kernels != recipe.kernels) return NotFound("its weights were packed for other kernels");
    return RestoreWeights(lowering, recipe.weights, owner_of_weights, plan);
  };
  return Assemble(std::move(recipe.graph), decisions, options, {restore_body, restore_weights});
}

}  // namespace upflow
