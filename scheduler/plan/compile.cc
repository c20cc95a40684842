#include "scheduler/plan/compile.h"

#include <algorithm>

#include "scheduler/eager/op.h"
#include "scheduler/plan/grouping.h"
#include "scheduler/plan/segments.h"
#include "scheduler/plan/weights.h"
#include "scheduler/run/program.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

// Lowers and builds until every kernel exists: a fused one that fails is replaced by its nodes.
Result<Lowering> BuildKernels(const CompileOptions& options, Decisions& decisions, Plan& plan) {
  Placement& placement = decisions.placement;
  Runtime& runtime = options.device->runtime();
  ParallelBuild build(runtime, *options.stats, options.on_progress, options.bundle.get());
  while (true) {
    UF_ASSIGN_OR_RETURN(Lowering lowering, Lower(placement, plan));
    const std::vector<Result<KernelPtr>> kernels = build.Run(lowering.requests);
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

Status MakeStructuralOps(const CompileOptions& options, const Placement& placement, Plan& plan) {
  const auto compile_body = [&](const Graph& body) -> Result<std::unique_ptr<StructuralOp>> {
    UF_ASSIGN_OR_RETURN(std::unique_ptr<Program> program, Program::Compile(body, options));
    plan.fallbacks.insert(plan.fallbacks.end(), program->plan().fallbacks.begin(), program->plan().fallbacks.end());
    return program;
  };
  const StructuralContext context{plan.graph, plan.MemoryOf(nullptr), compile_body};
  for (Step& step : plan.steps) {
    if (step.kind != StepKind::kStructural) continue;
    const Node& node = plan.graph.nodes[step.nodes[0]];
    if (placement.roles[step.nodes[0]] == NodeRole::kDeferred) {
      step.structural = std::make_shared<Op>(node, options);
      if (options.bundle == nullptr || !options.bundle->is_collecting()) continue;
      options.device->runtime().log().Write(
          LogLevel::kWarning,
          "{} cannot be precompiled, as its structure is unknown until it runs; it will need the compiler", node);
    } else {
      UF_ASSIGN_OR_RETURN(step.structural, MakeStructuralOp(node, context).In("{}", node));
    }
  }
  return Ok();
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
  for (size_t index = 0; index < readers.size(); ++index)
    plan.inputs[index].only_read_on = readers[index].value_or(nullptr);
}

bool IsFixed(const Type& type) {
  return type.kind == Kind::kTensor && type.shape && StaticExtents(*type.shape) &&
         (!type.contents || StaticExtents(*type.contents));
}

// All that follows the placement.
Result<std::unique_ptr<const Plan>> Assemble(Graph graph, Decisions& decisions, const CompileOptions& options,
                                             const std::function<Status(const Lowering&, Plan&)>& place_weights) {
  auto plan = std::make_unique<Plan>();
  plan->graph = std::move(graph);
  for (const Node& node : plan->graph.nodes) plan->ops.push_back(FindOp(node));
  for (const Value& value : plan->graph.values) plan->has_fixed_type.push_back(IsFixed(value.type));
  UF_ASSIGN_OR_RETURN(const Lowering lowering, BuildKernels(options, decisions, *plan));
  plan->devices = decisions.placement.devices;
  plan->may_fall_back = options.may_fall_back;
  plan->fallbacks = decisions.placement.fallbacks;
  NoteDevices(options, *plan);
  UF_RETURN_IF_ERROR(MakeStructuralOps(options, decisions.placement, *plan));
  UF_RETURN_IF_ERROR(place_weights(lowering, *plan));
  GroupSteps(*plan);
  NoteWhereInputsAreRead(*plan);
  FindSegments(*plan);
  return plan;
}

}  // namespace

Result<std::unique_ptr<const Plan>> CompilePlan(Graph graph, const CompileOptions& options, Decisions& decisions) {
  UF_ASSIGN_OR_RETURN(decisions.placement, Place(graph, options));
  return Assemble(std::move(graph), decisions, options, [&](const Lowering& lowering, Plan& plan) -> Status {
    for (const ConstantNeed& need : lowering.constants) decisions.weights.push_back(need.slot);
    for (ValueId value = 0; value < std::ssize(plan.graph.values); ++value) {
      if (plan.graph.constant(value) != nullptr) decisions.released_constants.push_back(value);
    }
    UF_RETURN_IF_ERROR(PlaceWeights(lowering, plan));
    std::erase_if(decisions.released_constants, [&](ValueId value) { return plan.graph.constant(value) != nullptr; });
    return Ok();
  });
}

Result<std::unique_ptr<const Plan>> RestorePlan(Graph graph, Decisions& decisions,
                                                std::span<const std::shared_ptr<Storage>> weights,
                                                const CompileOptions& options) {
  const Digest packed_for = decisions.kernels;
  return Assemble(std::move(graph), decisions, options, [&](const Lowering& lowering, Plan& plan) -> Status {
    if (decisions.kernels != packed_for) return NotFound("its weights were packed for other kernels");
    for (size_t index = 0; index < weights.size(); ++index)
      plan.slots[lowering.constants.at(index).slot].constant = weights[index];
    for (Value& value : plan.graph.values) {
      if (value.constant && value.constant->count() > 0 && value.constant->data() == nullptr) value.constant.reset();
    }
    return Ok();
  });
}

}  // namespace upflow
