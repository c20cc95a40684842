#include "scheduler/run/launch.h"

#include <algorithm>

#include "scheduler/os/clock.h"
#include "scheduler/os/stop_token.h"

namespace upflow {
namespace {

// Serves a launch's calls of allocate_output.
struct LateOutputs {
  Frame& frame;
  const Step& step;
  const ufb_stream* stream;
  Status status;

  Status Allocate(int32_t index, const int64_t* dims, void** data) {
    if (!step.shapes_from_launch || index < 0 || index >= std::ssize(step.operands) ||
        !step.operands[index].is_output) {
      return Internal("the backend asked to allocate value {}, which is no data-dependent output", index);
    }
    const KernelOperand& operand = step.operands[index];
    const ExtentsView extents(dims, operand.spec_dims.size());
    const DType dtype = frame.plan.graph.type(operand.value).dtype;
    UF_ASSIGN_OR_RETURN(frame.record->sizes[operand.slot],
                        StoredSize(frame.plan.slots[operand.slot].layout, dtype, extents));
    UF_RETURN_IF_ERROR(frame.SetType(operand.value, {.dtype = dtype, .shape = ShapeOf(extents)}));
    if (frame.buffers[operand.slot].present())
      frame.in_flight[step.kernel_graph].held.push_back(frame.buffers[operand.slot].storage);
    UF_RETURN_IF_ERROR(frame.Allocate(operand.slot, stream));
    *data = frame.AddressOf(operand.slot);
    return Ok();
  }

  static int32_t Callback(void* context, int32_t index, const int64_t* dims, void** data) {
    auto& self = *static_cast<LateOutputs*>(context);
    if (self.status.ok()) self.status = Guarded([&] { return self.Allocate(index, dims, data); });
    return static_cast<int32_t>(self.status.code());
  }
};

Status LaunchKernel(Frame& frame, const Step& step, Instance& instance, const InFlight& in_flight, void* workspace,
                    std::span<const StandIn> stand_ins) {
  for (size_t index = 0; index < step.operands.size(); ++index) {
    const SlotId slot = step.operands[index].slot;
    if (slot == kNoSlot) continue;
    instance.tensors[index].data = frame.AddressOf(slot);
    for (const StandIn& stand_in : stand_ins) {
      if (stand_in.root == frame.routing->roots[slot]) instance.tensors[index].data = stand_in.storage->data();
    }
  }
  LateOutputs late{frame, step, in_flight.stream.handle()};
  const ufb_launch_args args{.struct_size = sizeof(ufb_launch_args),
                             .stream = in_flight.stream.handle(),
                             .tensors = instance.tensors.data(),
                             .tensor_count = instance.tensors.size(),
                             .workspace = workspace,
                             .label = step.label.c_str(),
                             .context = &late,
                             .allocate_output = LateOutputs::Callback};
  StopToken stop(frame.options->control);
  const StopToken::Scope stoppable(&stop);
  const Status status = Check(step.device->api().launch(instance.handle.get(), &args));
  UF_RETURN_IF_ERROR(stop.reason());
  return late.status.ok() ? status : late.status;
}

// A device may refuse a kernel as late as its launch.
Status LaunchKernelOrSubstitute(Frame& frame, const Step& step, Instance& instance, const InFlight& in_flight,
                                void* workspace) {
  if (!instance.substitute) {
    Status status = LaunchKernel(frame, step, instance, in_flight, workspace, {});
    if (status.code() != ErrorCode::kUnsupported || step.device->space() == nullptr) return status;
    instance.substitute.emplace(std::move(status));
  }
  return instance.substitute->Launch(frame, step, instance, in_flight);
}

Status LaunchCopy(const Frame& frame, const Step& step, const InFlight& in_flight) {
  const SlotId copy = step.outputs[0];
  const int32_t direction = frame.plan.slots[copy].space != nullptr ? UFB_COPY_TO_DEVICE : UFB_COPY_TO_HOST;
  UF_RETURN_IF_ERROR(in_flight.stream.Copy(direction, frame.AddressOf(copy), frame.AddressOf(step.inputs[0]),
                                           frame.record->sizes[copy]));
  return step.read_at_once ? in_flight.stream.Synchronize() : Ok();
}

Extents KnownExtents(const Frame& frame, ValueId value) {
  return value != kNoValue ? StaticExtents(*frame.TypeOf(value).shape).value_or(Extents()) : Extents();
}

// A kernel that only picks elements of an operand, such as rows of an embedding table, touches no more than those.
size_t BytesTouched(const Frame& frame, const Step& step, const KernelOperand& operand) {
  const size_t whole = frame.record->sizes[frame.routing->roots[operand.slot]];
  if (operand.is_output) return whole;
  size_t picked = 0;
  for (const NodeId id : step.nodes) {
    const Node& node = frame.plan.graph.nodes[id];
    if (std::ranges::count(node.inputs, operand.value) == 0) continue;
    if (!frame.plan.ops[id]->Has(kPicks) || node.inputs[0] != operand.value) return whole;
    const ValueId result = node.outputs[0];
    picked += CountOf(KnownExtents(frame, result)) * SizeOf(frame.TypeOf(result).dtype);
  }
  return step.nodes.empty() ? whole : std::min(whole, picked);
}

ProfileEntry Describe(const Frame& frame, const Step& step) {
  const Graph& graph = frame.plan.graph;
  ProfileEntry entry{.node = frame.plan.NameOf(step),
                     .ops = frame.plan.OpsOf(step),
                     .recipe = step.recipe,
                     .device = step.device->name(),
                     .kernel_graph = step.kernel_graph};
  for (const NodeId id : step.nodes) {
    std::vector<Extents> inputs;
    for (const ValueId input : graph.nodes[id].inputs) inputs.push_back(KnownExtents(frame, input));
    const std::vector<ExtentsView> views(inputs.begin(), inputs.end());
    entry.flops += EstimateFlops(graph.nodes[id], views, KnownExtents(frame, graph.nodes[id].outputs[0]));
  }
  for (const KernelOperand& operand : step.operands) {
    if (operand.slot != kNoSlot) entry.bytes += BytesTouched(frame, step, operand);
  }
  if (step.kind == StepKind::kCopy) entry.bytes = frame.record->sizes[step.outputs[0]];
  return entry;
}

}  // namespace

Status LaunchIntoCapture(Frame& frame, StepId id, const InFlight& in_flight, void* workspace,
                         std::span<const StandIn> stand_ins) {
  return LaunchKernel(frame, frame.plan.steps[id], *frame.record->instances[id], in_flight, workspace, stand_ins);
}

Status Launch(Frame& frame, StepId id, InFlight& in_flight, void* workspace) {
  const Step& step = frame.plan.steps[id];
  RunControl& control = frame.options->control;
  const double start = control.profiles() ? Now() : 0;
  UF_RETURN_IF_ERROR(step.kind == StepKind::kCopy
                         ? LaunchCopy(frame, step, in_flight)
                         : LaunchKernelOrSubstitute(frame, step, *frame.record->instances[id], in_flight, workspace));
  if (!control.profiles()) return Ok();
  UF_RETURN_IF_ERROR(in_flight.stream.Synchronize());
  const double end = Now();
  ProfileEntry entry = Describe(frame, step);
  entry.start_seconds = start;
  entry.seconds = end - start;
  control.Record(std::move(entry));
  return Ok();
}

}  // namespace upflow
