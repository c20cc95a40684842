#include "scheduler/run/substitute.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"
#include "scheduler/run/executable.h"
#include "scheduler/run/frame.h"

namespace upflow {
namespace {

// The elements of an operand, if they are the same at each launch of the instance and the host has them.
std::optional<Tensor> KnownValue(const Plan& plan, const Step& step, const Instance& instance, size_t operand) {
  if (step.operands[operand].host != kNoSlot) return instance.host_values[operand];
  return plan.graph.values[step.operands[operand].value].constant;
}

bool IsFed(const Plan& plan, const Step& step, size_t index) {
  const KernelOperand& operand = step.operands[index];
  return !operand.is_output && operand.slot != kNoSlot && operand.host == kNoSlot &&
         plan.graph.constant(operand.value) == nullptr;
}

// The step's nodes alone. Its values are the step's operands, in order.
Result<Graph> GraphOf(const Plan& plan, const Step& step, const Instance& instance) {
  Graph graph;
  std::map<ValueId, ValueId> local{{kNoValue, kNoValue}};
  for (size_t index = 0; index < step.operands.size(); ++index) {
    const KernelOperand& operand = step.operands[index];
    const Value& value = plan.graph.values[operand.value];
    const std::optional<Tensor> known = KnownValue(plan, step, instance, index);
    const ValueId id = known ? graph.AddConstant(value.name, *known) : graph.AddValue({.name = value.name});
    local[operand.value] = id;
    if (operand.is_output) graph.outputs.push_back({.name = value.name, .value = id});
    if (!IsFed(plan, step, index)) continue;
    graph.values[id].type = {.dtype = value.type.dtype, .shape = ShapeOf(instance.dims[index])};
    graph.inputs.push_back({.name = value.name, .value = id});
  }
  for (const NodeId id : step.nodes) {
    Node& node = graph.nodes.emplace_back(plan.graph.nodes[id]);
    for (ValueId& input : node.inputs) input = local.at(input);
    for (ValueId& output : node.outputs) output = local.at(output);
    UF_RETURN_IF_ERROR(InferNode(graph, node));
  }
  return graph;
}

// Whether the device claimed a lone node in plain layouts, knowing all the shapes and values that it knows now.
bool WasFullyInformed(const Plan& plan, const Step& step) {
  const auto was_known = [&](const KernelOperand& operand) {
    if (operand.slot != kNoSlot && plan.slots[operand.slot].layout != Layout::kRowMajor) return false;
    const bool is_late = operand.host != kNoSlot && plan.graph.constant(operand.value) == nullptr;
    return operand.is_output || (!is_late && StaticExtents(*plan.graph.type(operand.value).shape));
  };
  return step.nodes.size() == 1 && std::ranges::all_of(step.operands, was_known);
}

// Whether the device has answered with the very kernel that it refused.
bool Repeats(const Plan& answer, const Step& refused) {
  return answer.graph.nodes.size() == 1 && std::ranges::any_of(answer.steps, [&](const Step& step) {
           return step.kind == StepKind::kKernel && step.device == refused.device && step.recipe == refused.recipe;
         });
}

Result<std::unique_ptr<Executable>> Compile(const Plan& plan, const Step& step, const Instance& instance,
                                            const Status& refusal) {
  // A conversion has no nodes, and only the kernel that packed a weight can read it.
  if (step.nodes.empty() || step.has_packed_weights) return refusal;
  CompileOptions options{
      .device = step.device->shared_from_this(), .may_fall_back = plan.may_fall_back, .may_fuse = false};
  Runtime& runtime = plan.runtime();
  UF_ASSIGN_OR_RETURN(Graph graph, GraphOf(plan, step, instance));
  UF_ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable, Executable::Compile(graph, options));
  if (WasFullyInformed(plan, step) && Repeats(executable->plan(), step)) {
    const std::vector<std::string> fallbacks = runtime.FallbacksOf(*step.device);
    if (!plan.may_fall_back || fallbacks.empty()) return refusal;
    UF_ASSIGN_OR_RETURN(options.device, runtime.OpenDevice(fallbacks.front()));
    runtime.log().Write(LogLevel::kWarning, "{} falls back to {} ({}: {})", step.label, fallbacks.front(),
                        step.device->name(), refusal.message());
    UF_ASSIGN_OR_RETURN(executable, Executable::Compile(std::move(graph), options));
  }
  ReportFallbacks(executable->plan());
  return executable;
}

// Borrows the bytes of a slot, which may lie in an arena.
Result<Buffer> Borrow(const Frame& frame, SlotId id, const Extents& dims) {
  const Slot& slot = frame.plan.slots[id];
  const DType dtype = frame.plan.graph.type(slot.value).dtype;
  UF_ASSIGN_OR_RETURN(const size_t size, StoredSize(slot.layout, dtype, dims));
  return Buffer{
      .dtype = dtype,
      .dims = dims,
      .layout = slot.layout,
      .storage = std::make_shared<Storage>(frame.AddressOf(id), size, nullptr, frame.plan.MemoryOf(slot.space))};
}

Status Deliver(Frame& frame, const Step& step, const KernelOperand& operand, const Buffer& result,
               const InFlight& in_flight) {
  if (step.shapes_from_launch && frame.AddressOf(operand.slot) == nullptr) {
    UF_ASSIGN_OR_RETURN(frame.record->sizes[operand.slot],
                        StoredSize(frame.plan.slots[operand.slot].layout, result.dtype, result.dims));
    UF_RETURN_IF_ERROR(frame.SetType(operand.value, {.dtype = result.dtype, .shape = ShapeOf(result.dims)}));
    UF_RETURN_IF_ERROR(frame.Allocate(operand.slot, in_flight.stream.handle()));
  }
  UF_ASSIGN_OR_RETURN(const Buffer output, Borrow(frame, operand.slot, result.dims));
  return CopyInto(result, output);
}

}  // namespace

Status Substitute::Launch(Frame& frame, const Step& step, const Instance& instance, const InFlight& in_flight) {
  if (frame.options->shared_stream != nullptr) return refusal_;  // It is run again, with a stream of its own.
  if (executable_ == nullptr) {
    UF_ASSIGN_OR_RETURN(executable_, Compile(frame.plan, step, instance, refusal_).In("at the shapes of this run"));
  }
  if (in_flight.stream.handle() != nullptr) UF_RETURN_IF_ERROR(in_flight.stream.Synchronize());
  std::vector<Buffer> inputs;
  for (size_t index = 0; index < step.operands.size(); ++index) {
    if (!IsFed(frame.plan, step, index)) continue;
    UF_ASSIGN_OR_RETURN(inputs.emplace_back(), Borrow(frame, step.operands[index].slot, instance.dims[index]));
  }
  UF_ASSIGN_OR_RETURN(const std::vector<Buffer> results, executable_->Run(inputs, frame.options->control));
  auto result = results.begin();
  for (const KernelOperand& operand : step.operands) {
    if (operand.is_output) UF_RETURN_IF_ERROR(Deliver(frame, step, operand, *result++, in_flight));
  }
  return Ok();
}

}  // namespace upflow
