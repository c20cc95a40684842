#include "scheduler/run/stages.h"

#include <algorithm>
#include <functional>

#include "scheduler/device/encoded_graph.h"
#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"
#include "scheduler/memory/strings.h"
#include "scheduler/run/launch.h"
#include "scheduler/run/pipeline.h"

namespace upflow {
namespace {

// ---- Infer ----

// Whether the elements that a step reads on the host may differ from those of the record's last run.
bool MayReadOtherValues(const Frame& frame, const Step& step) {
  const Plan& plan = frame.plan;
  return std::ranges::any_of(step.read_on_host, [&](SlotId slot) {
    const SlotId root = plan.slots[slot].root;
    return plan.slots[root].constant == nullptr &&
           (!plan.IsShapeArithmetic(root) || frame.HasChanged(plan.slots[root].value));
  });
}

bool NeedsInference(const Frame& frame, const Step& step, const Node& node) {
  const auto is_fixed = [&](ValueId value) { return value == kNoValue || frame.plan.has_fixed_type[value]; };
  const auto has_changed = [&](ValueId value) { return !is_fixed(value) && frame.HasChanged(value); };
  return std::ranges::any_of(node.inputs, has_changed) || MayReadOtherValues(frame, step) ||
         (frame.record->is_blank && !std::ranges::all_of(node.outputs, is_fixed));
}

Status InferTypes(Frame& frame, StepId step_id, NodeId id) {
  const Plan& plan = frame.plan;
  const Step& step = plan.steps[step_id];
  const Node& node = plan.graph.nodes[id];
  if (!NeedsInference(frame, step, node)) return Ok();
  std::vector<Operand> operands(node.inputs.size());
  std::vector<Tensor> values(step.read_on_host.empty() ? 0 : node.inputs.size());
  for (size_t index = 0; index < operands.size(); ++index) {
    const ValueId input = node.inputs[index];
    if (input == kNoValue) continue;
    operands[index] = {&frame.TypeOf(input), plan.graph.constant(input)};
    for (const SlotId slot : step.read_on_host) {
      if (plan.slots[slot].value == input) operands[index].value = &(values[index] = frame.HostTensor(slot));
    }
  }
  const InferContext context{.node = node, .operands = operands, .new_symbol = [] { return Dim::Symbol(0); }};
  Result<std::vector<Type>> types = Infer(*plan.ops[id], context);
  // The model passed this rule when it was loaded, so the fault lies with this run's inputs.
  if (types.status().code() == ErrorCode::kInvalidModel) return {ErrorCode::kInvalidArgument, types.status().message()};
  UF_RETURN_IF_ERROR(types.status());
  std::vector<std::pair<ValueId, Type>>& open_types = frame.record->open_types[step_id];
  if (id == step.nodes.back()) open_types.clear();
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] == kNoValue) continue;
    Type& type = (*types)[index];
    const std::optional<Extents> extents = type.shape ? StaticExtents(*type.shape) : std::nullopt;
    if (extents) UF_RETURN_IF_ERROR(ByteSize(type.dtype, *extents).status());
    if (!extents && !step.shapes_from_launch) return Internal("its shape rule gave only {} for real inputs", type);
    if (extents || plan.has_fixed_type[node.outputs[index]]) {
      UF_RETURN_IF_ERROR(frame.SetType(node.outputs[index], std::move(type)));
    } else {
      open_types.emplace_back(node.outputs[index], std::move(type));
    }
  }
  return Ok();
}

// Writes out the results of shape arithmetic that something reads as a tensor.
Status Materialise(Frame& frame, SlotId slot) {
  struct alignas(kHostAlignment) Elements {
    int64_t room[kMaxTrackedElements];
  };
  if (!frame.HasChanged(frame.plan.slots[slot].value)) return Ok();
  const Type& type = frame.TypeOf(frame.plan.slots[slot].value);
  const std::optional<Extents> elements = type.contents ? StaticExtents(*type.contents) : std::nullopt;
  if (!elements) return InvalidArgument("its shape arithmetic has no result for these inputs");
  Record& record = *frame.record;
  record.sizes[slot] = elements->size() * SizeOf(type.dtype);
  const auto bytes = std::make_shared<Elements>();
  record.kept[slot] = std::make_shared<Storage>(bytes->room, record.sizes[slot], bytes);
  record.addresses[slot] = record.kept[slot]->data();
  for (size_t i = 0; i < elements->size(); ++i) StoreInt(type.dtype, record.addresses[slot], i, (*elements)[i]);
  return Ok();
}

Status InferStep(Frame& frame, StepId id) {
  const Step& step = frame.plan.steps[id];
  if (step.kind == StepKind::kStructural) return Ok();
  for (const NodeId node : step.nodes) {
    const Status status = InferTypes(frame, id, node);
    if (status.code() == ErrorCode::kOutOfMemory) frame.options->control.ForbidRetry();  // No memory is that large.
    UF_RETURN_IF_ERROR(status.In("{}", frame.plan.graph.nodes[node]));
  }
  if (step.kind != StepKind::kInfer) return Ok();
  for (const SlotId slot : step.outputs) UF_RETURN_IF_ERROR(Materialise(frame, slot).In("{}", step.label));
  return Ok();
}

// ---- Resize ----

int64_t ExtentOf(const Dim& dim) { return dim.is_static() ? dim.value() : -1; }

// Null unless only the step's launch tells the extents of the value.
const Type* OpenTypeOf(const Frame& frame, StepId id, ValueId value) {
  for (const auto& [open, type] : frame.record->open_types[id]) {
    if (open == value) return &type;
  }
  return nullptr;
}

const Type& TypeAtResize(const Frame& frame, StepId id, ValueId value) {
  const Type* open = OpenTypeOf(frame, id, value);
  return open != nullptr ? *open : frame.TypeOf(value);
}

bool Fits(const Frame& frame, StepId id, const Instance& instance) {
  const Step& step = frame.plan.steps[id];
  for (size_t index = 0; index < step.operands.size(); ++index) {
    const KernelOperand& operand = step.operands[index];
    const Shape& shape = *TypeAtResize(frame, id, operand.value).shape;
    const auto same = [](const Dim& dim, int64_t extent) { return ExtentOf(dim) == extent; };
    if (!std::equal(shape.begin(), shape.end(), instance.dims[index].begin(), same)) return false;
    // A substitute has the values compiled in.
    if (operand.host == kNoSlot || (operand.is_updated && instance.handle != nullptr && !instance.substitute)) continue;
    if (!Identical(frame.HostTensor(operand.host), instance.host_values[index])) return false;
  }
  return true;
}

// Gives an instance that fits the host values of this run. Unsupported means that they need another.
Status Update(const Frame& frame, const Step& step, Instance& instance) {
  Instance offer{.host_values = instance.host_values, .tensors = instance.tensors};
  bool has_changed = false;
  for (size_t index = 0; index < step.operands.size(); ++index) {
    if (!step.operands[index].is_updated) continue;
    const Tensor value = frame.HostTensor(step.operands[index].host);
    if (Identical(value, instance.host_values[index])) continue;
    has_changed = true;
    UF_ASSIGN_OR_RETURN(offer.host_values[index], value.Clone());
    offer.tensors[index].host_data = offer.host_values[index].data();
  }
  if (!has_changed) return Ok();
  const auto update = step.device->api().update;
  if (update == nullptr) return Internal("the backend's table lacks the slot update");
  UF_RETURN_IF_ERROR(Check(update(instance.handle.get(), offer.tensors.data(), offer.tensors.size())));
  // Only now, as other records may go on with an instance that has refused.
  instance.host_values = std::move(offer.host_values);
  instance.tensors = std::move(offer.tensors);
  return Ok();
}

// A kernel may rely on extents being equal because their symbols are.
Status CheckEqualExtents(const Step& step, const Instance& instance) {
  Extents bound;
  for (size_t index = 0; index < step.operands.size(); ++index) {
    for (size_t axis = 0; axis < instance.dims[index].size(); ++axis) {
      const int64_t symbol = -1 - step.operands[index].spec_dims[axis];
      const int64_t extent = instance.dims[index][axis];
      if (symbol < 0 || extent < 0) continue;
      bound.resize(std::max<size_t>(bound.size(), symbol + 1), -1);
      if (bound[symbol] >= 0 && bound[symbol] != extent) {
        return InvalidArgument("with these inputs, extents that the model implies to be equal are {} and {}",
                               bound[symbol], extent);
      }
      bound[symbol] = extent;
    }
  }
  return Ok();
}

Result<std::shared_ptr<Instance>> NewInstance(const Frame& frame, StepId id) {
  const Step& step = frame.plan.steps[id];
  auto instance = std::make_shared<Instance>();
  instance->dims.resize(step.operands.size());
  instance->host_values.resize(step.operands.size());
  instance->has_nothing_to_do = !step.shapes_from_launch;
  for (size_t index = 0; index < step.operands.size(); ++index) {
    const KernelOperand& operand = step.operands[index];
    const Type& type = TypeAtResize(frame, id, operand.value);
    Extents& dims = instance->dims[index];
    std::transform(type.shape->begin(), type.shape->end(), std::back_inserter(dims), ExtentOf);
    ufb_tensor tensor{
        .dims = dims.data(), .rank = static_cast<int32_t>(dims.size()), .dtype = static_cast<int32_t>(type.dtype)};
    if (operand.host != kNoSlot) {
      const Tensor value = frame.HostTensor(operand.host);
      const bool lasts = frame.plan.slots[frame.routing->roots[operand.host]].constant != nullptr;
      UF_ASSIGN_OR_RETURN(instance->host_values[index], lasts ? value : value.Clone());
      tensor.host_data = EncodeHostTensor(instance->host_values[index]).host_data;
    }
    instance->tensors.push_back(tensor);
    if (operand.is_output && CountOf(dims) != 0) instance->has_nothing_to_do = false;
  }
  UF_RETURN_IF_ERROR(CheckEqualExtents(step, *instance));
  return instance;
}

Status ResizeOnDevice(const Step& step, Instance& instance) {
  if (instance.handle != nullptr || instance.substitute || instance.has_nothing_to_do) return Ok();
  const ufb_backend& api = step.device->api();
  ufb_instance* handle = nullptr;
  const Status status = Check(api.resize(step.kernel->handle.get(), instance.tensors.data(), instance.tensors.size(),
                                         &handle, &instance.workspace_size));
  if (status.code() == ErrorCode::kUnsupported) {
    instance.substitute.emplace(status);
    return Ok();
  }
  UF_RETURN_IF_ERROR(status);
  instance.handle = {handle, api.release_instance};
  return Ok();
}

// A backend may make tables as long as an axis, so the memory for such an output must be granted first.
bool HasLongAxis(const Instance& instance) {
  constexpr int64_t kLong = 1 << 16;
  const auto is_long = [](int64_t extent) { return extent > kLong; };
  return std::ranges::any_of(instance.dims, [&](const Extents& dims) { return std::ranges::any_of(dims, is_long); });
}

Status ResizeStep(Frame& frame, StepId id) {
  const Step& step = frame.plan.steps[id];
  if (step.kind != StepKind::kKernel) return Ok();
  std::shared_ptr<Instance>& instance = frame.record->instances[id];
  bool is_kept = instance != nullptr && Fits(frame, id, *instance);
  if (is_kept && step.TakesUpdates()) {
    const Status updated = Update(frame, step, *instance);
    is_kept = updated.code() != ErrorCode::kUnsupported;
    if (is_kept) UF_RETURN_IF_ERROR(updated);
  }
  if (!is_kept) {
    UF_ASSIGN_OR_RETURN(instance, NewInstance(frame, id));
  }
  const bool waits = (step.device->info().flags & UFB_DEVICE_RESIZES_AT_LAUNCH) != 0 || HasLongAxis(*instance);
  return waits ? Ok() : ResizeOnDevice(step, *instance);
}

// ---- Launch ----

Status AllocateOutputs(Frame& frame, StepId id, const InFlight& in_flight) {
  const Step& step = frame.plan.steps[id];
  for (const SlotId output : step.outputs) {
    const Slot& slot = frame.plan.slots[output];
    frame.record->addresses[output] = nullptr;
    if (OpenTypeOf(frame, id, slot.value) != nullptr) continue;
    if (frame.HasChanged(slot.value)) {
      const Type& type = frame.TypeOf(slot.value);
      UF_ASSIGN_OR_RETURN(frame.record->sizes[output],
                          StoredSize(slot.layout, type.dtype, *StaticExtents(*type.shape)));
    }
    UF_RETURN_IF_ERROR(frame.Allocate(output, in_flight.stream.handle()));
  }
  return Ok();
}

Status RunKernel(Frame& frame, StepId id, InFlight& in_flight) {
  const Step& step = frame.plan.steps[id];
  Instance& instance = *frame.record->instances[id];
  UF_RETURN_IF_ERROR(AllocateOutputs(frame, id, in_flight));
  if (instance.has_nothing_to_do) return Ok();
  UF_RETURN_IF_ERROR(ResizeOnDevice(step, instance));
  void* workspace = frame.arenas.AddressOf(WorkspaceOf(frame.plan, id), instance.workspace_size);
  std::shared_ptr<Storage> spilled;
  if (workspace == nullptr && instance.workspace_size > 0) {
    UF_ASSIGN_OR_RETURN(spilled, frame.Spill(step.device->space(), instance.workspace_size, in_flight.stream.handle()));
    spilled->FreeInto(in_flight.stream.handle());
    workspace = spilled->data();
  }
  UF_RETURN_IF_ERROR(Launch(frame, id, in_flight, workspace));
  for (const SlotId slot : step.outputs) {
    if (frame.AddressOf(slot) == nullptr) return Internal("the kernel did not allocate one of its outputs");
    if (frame.plan.graph.type(frame.plan.slots[slot].value).dtype != DType::kString) continue;
    // The characters still belong to the inputs or the instance.
    UF_ASSIGN_OR_RETURN(const Buffer strings, CopyStrings(frame.HostTensor(slot), frame.plan.MemoryOf(nullptr)));
    frame.Bind(slot, strings);
  }
  return Ok();
}

Status RunCopy(Frame& frame, StepId id, InFlight& in_flight) {
  const SlotId copy = frame.plan.steps[id].outputs[0];
  const bool is_kept = frame.routing->homes[copy] == Home::kKept;
  if (is_kept && !frame.HasChanged(frame.plan.slots[copy].value)) return Ok();
  UF_RETURN_IF_ERROR(AllocateOutputs(frame, id, in_flight));
  if (is_kept) frame.record->kept[copy] = frame.buffers[copy].storage;
  return Launch(frame, id, in_flight, nullptr);
}

Status RunStructural(Frame& frame, StepId id) {
  const Step& step = frame.plan.steps[id];
  std::vector<Buffer> inputs;
  inputs.reserve(step.inputs.size());
  for (const SlotId slot : step.inputs) inputs.push_back(slot != kNoSlot ? frame.BufferOf(slot) : Buffer());
  UF_ASSIGN_OR_RETURN(std::vector<Buffer> outputs, frame.callees.by_step[id]->Run(inputs, frame.options->control));
  for (size_t index = 0; index < step.outputs.size(); ++index) {
    const SlotId slot = step.outputs[index];
    if (slot == kNoSlot) continue;
    Buffer& output = outputs.at(index);
    const ValueId value = frame.plan.slots[slot].value;
    if (frame.plan.graph.type(value).kind == Kind::kTensor) {
      if (output.storage == nullptr) return InvalidArgument("output {} is no tensor", index);
      UF_RETURN_IF_ERROR(frame.SetType(value, {.dtype = output.dtype, .shape = ShapeOf(output.dims)}));
    }
    // The other branch, or a loop of no turns, may have left it elsewhere.
    if (Device* space = frame.plan.slots[slot].space; output.device() != space) {
      UF_ASSIGN_OR_RETURN(output, Duplicate(output, frame.plan.MemoryOf(space)));
    }
    frame.Bind(slot, output);
  }
  return Ok();
}

Status LaunchStep(Frame& frame, StepId id, InFlight& in_flight) {
  const Step& step = frame.plan.steps[id];
  if (frame.routing->is_skipped[id]) return Ok();
  if (step.kind == StepKind::kStructural) {
    UF_RETURN_IF_ERROR(RunStructural(frame, id));
  } else if (step.kind != StepKind::kInfer) {
    UF_RETURN_IF_ERROR(step.kind == StepKind::kCopy ? RunCopy(frame, id, in_flight) : RunKernel(frame, id, in_flight));
  }
  for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
    for (const SlotId slot : *slots) {
      if (slot != kNoSlot) frame.Release(slot, step, in_flight);
    }
  }
  return Ok();
}

// On the host the second thread would be taken from the kernels, which in real models dwarf the other stages.
bool OverlapsStages(const Frame& frame, const KernelGraph& graph, int count) {
  const Runtime& runtime = frame.plan.runtime();
  if (count < 2 || runtime.options().stages == Stages::kSerial) return false;
  return runtime.options().stages == Stages::kPipelined ||
         (graph.space != nullptr && runtime.threads().count() > 1 && !frame.options->on_this_thread);
}

}  // namespace

Status Prepare(Frame& frame, StepId id) {
  UF_RETURN_IF_ERROR(InferStep(frame, id));
  return ResizeStep(frame, id).In("{}: resize", frame.plan.steps[id].label);
}

Status RunStages(Frame& frame, int kernel_graph, int begin, int end) {
  const KernelGraph& graph = frame.plan.kernel_graphs[kernel_graph];
  const auto run = [&](Stage stage, int item) -> Status {
    const StepId id = graph.steps[begin + item];
    const Step& step = frame.plan.steps[id];
    if (stage == Stage::kInfer) return InferStep(frame, id);
    if (stage == Stage::kResize) return ResizeStep(frame, id).In("{}: resize", step.label);
    if (frame.has_failed) return Cancelled("another kernel graph has failed");
    UF_RETURN_IF_ERROR(frame.options->control.Check());
    return LaunchStep(frame, id, frame.in_flight[kernel_graph]).In("{}", step.label);
  };
  const auto needs_launched = [&](int item) {
    return frame.plan.steps[graph.steps[begin + item]].needs_launched - begin;
  };
  // By reference, which a std::function holds without allocating.
  const PipelineWork work{.count = end - begin, .run = std::cref(run), .needs_launched = std::cref(needs_launched)};
  return OverlapsStages(frame, graph, work.count) ? RunPipelined(work, frame.plan.runtime().threads())
                                                  : RunSerially(work);
}

}  // namespace upflow
