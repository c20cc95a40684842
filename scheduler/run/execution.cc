#include "scheduler/run/execution.h"

#include <algorithm>

#include "scheduler/memory/transfer.h"
#include "scheduler/run/input_check.h"
#include "scheduler/run/stages.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

constexpr size_t kMaxRecords = 16;

std::vector<FlowGraph::Vertex> VerticesOf(const Plan& plan) {
  std::vector<FlowGraph::Vertex> vertices;
  for (const KernelGraph& graph : plan.kernel_graphs) {
    // The body of a structural step may use any of the plan's devices.
    const auto is_structural = [&](StepId id) { return plan.steps[id].kind == StepKind::kStructural; };
    Device* waits_for =
        std::any_of(graph.steps.begin(), graph.steps.end(), is_structural) ? plan.blocks_on : graph.space;
    vertices.push_back({.after = graph.after, .queue = waits_for != nullptr ? &waits_for->queue() : nullptr});
  }
  return vertices;
}

}  // namespace

Status Execution::Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) {
  frame_.options = &options;
  Status status = Guarded([&]() -> Status {
    UF_RETURN_IF_ERROR(Begin(inputs));
    RunKernelGraphs();
    UF_RETURN_IF_ERROR(error_);
    for (size_t index = 0; index < outputs.size(); ++index) UF_RETURN_IF_ERROR(Deliver(index, outputs[index]));
    return Ok();
  });
  End(status.ok());
  return status;
}

Status Execution::Begin(std::span<const Buffer* const> inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const bool is_given = inputs[index] != nullptr && inputs[index]->present();
    UF_RETURN_IF_ERROR(AcceptInput(index, is_given ? *inputs[index] : plan_.inputs[index].default_value));
  }
  ChooseRecord();
  Record& record = *frame_.record;
  replays_ = record.is_complete && plan_.replayable;
  if (!replays_) UF_RETURN_IF_ERROR(CheckInputs(plan_.graph, frame_.inputs));
  for (size_t index = 0; index < inputs.size(); ++index) frame_.Bind(plan_.inputs[index].slot, *frame_.inputs[index]);
  if (replays_) {
    Status prepared = PrepareReplay(frame_, arenas_);
    // A capture keeps the arena that it was made in alive.
    for (Record& other : records_) {
      if (other.arena_generation == arenas_.generation) continue;
      for (Script& script : other.scripts) script.capture = nullptr;
    }
    return prepared;
  }

  for (size_t index = 0; index < inputs.size(); ++index) {
    const Buffer& input = *frame_.inputs[index];
    record.types[plan_.graph.inputs[index].value] = {.dtype = input.dtype, .shape = ShapeOf(input.dims)};
  }
  for (size_t slot = 0; slot < record.uses.size(); ++slot) {
    frame_.remaining_uses[slot].store(record.uses[slot], std::memory_order_relaxed);
  }
  return Ok();
}

// Kernels get dense, aligned tensors, on the host unless they are already where they are needed.
Status Execution::AcceptInput(size_t index, const Buffer& given) {
  frame_.inputs[index] = &given;
  const auto is_on_host = [&](const Buffer& buffer) { return IsDirectlyUsable(plan_, buffer, nullptr); };
  if (!given.present() || is_on_host(given) || IsDirectlyUsable(plan_, given, plan_.inputs[index].only_read_on))
    return Ok();
  if (given.is_sequence() && std::all_of(given.items->begin(), given.items->end(), is_on_host)) return Ok();
  UF_ASSIGN_OR_RETURN(converted_inputs_[index], Duplicate(given, plan_.MemoryOf(nullptr)));
  frame_.inputs[index] = &converted_inputs_[index];
  return Ok();
}

bool Execution::StaysOnDevice(size_t output) const {
  const RunOptions& options = *frame_.options;
  const bool is_given = !options.output_buffers.empty() && options.output_buffers[output].present();
  return is_given ? options.output_buffers[output].device() != nullptr : options.keep_on_device;
}

void Execution::ChooseRecord() {
  key_.clear();
  for (const Buffer* input : frame_.inputs) {
    key_.push_back(static_cast<int64_t>(input->dtype) | (input->device() != nullptr ? 1 << 8 : 0) |
                   (input->is_sequence() ? 1 << 9 : 0) | std::ssize(input->dims) << 10);
    key_.insert(key_.end(), input->dims.begin(), input->dims.end());
  }
  for (size_t index = 0; plan_.blocks_on != nullptr && index < plan_.outputs.size(); ++index)
    key_.push_back(StaysOnDevice(index) ? 1 : 0);

  const auto known =
      std::find_if(records_.begin(), records_.end(), [&](const Record& record) { return record.key == key_; });
  if (known != records_.end()) {
    records_.splice(records_.begin(), records_, known);
  } else {
    std::vector<bool> is_on_device;
    is_on_device.reserve(frame_.inputs.size());
    for (const Buffer* input : frame_.inputs) is_on_device.push_back(input->device() != nullptr);
    std::vector<SlotId> output_slots;
    output_slots.reserve(plan_.outputs.size());
    for (const PlanOutput& output : plan_.outputs) {
      output_slots.push_back(StaysOnDevice(output_slots.size()) ? output.where_computed : output.on_host);
    }
    if (records_.size() == kMaxRecords) records_.pop_back();
    records_.emplace_front(plan_, key_, is_on_device, std::move(output_slots));
  }
  frame_.record = &records_.front();
}

void Execution::RunKernelGraphs() {
  const Runtime& runtime = plan_.runtime();
  const RunOptions& options = *frame_.options;
  const bool has_choices = plan_.kernel_graphs.size() > 1 || plan_.blocks_on != nullptr;
  const bool may_flow = has_choices && !options.nested && !options.on_this_thread && !runtime.options().serial_graphs &&
                        !runtime.options().inline_tasks;
  // When another run has the arena, the cores are busy enough, and this run's own thread takes it through in order.
  const bool has_flowed = may_flow && runtime.threads().TryEnter([this] {
    if (flow_graph_ == nullptr) {
      flow_graph_ = std::make_unique<FlowGraph>(VerticesOf(plan_), [this](int index) { RunKernelGraph(index); });
    }
    flow_graph_->Run();
  });
  for (int index = 0; !has_flowed && index < std::ssize(plan_.kernel_graphs); ++index) RunKernelGraph(index);
  for (Lane& lane : frame_.lanes) Settle(lane);
}

void Execution::RunKernelGraph(int index) {
  if (frame_.has_failed) return;
  Fail(Guarded([&] { return RunOnLane(index); }));
  if (!plan_.kernel_graphs[index].hands_over) Settle(frame_.lanes[index]);
}

Status Execution::RunOnLane(int index) {
  const KernelGraph& graph = plan_.kernel_graphs[index];
  const auto run_steps = [&] { return replays_ ? Replay(frame_, index) : RunStages(frame_, index); };
  if (graph.space == nullptr) {
    std::optional<Threads::Launching> launching;
    if (!frame_.options->nested) launching.emplace(plan_.runtime().threads());
    return run_steps();
  }

  const ufb_backend& api = graph.space->api();
  Lane& lane = frame_.lanes[index];
  UF_ASSIGN_OR_RETURN(lane.stream, graph.space->LeaseStream());
  for (const int earlier : graph.after) {
    if (!plan_.kernel_graphs[earlier].hands_over) continue;
    UF_RETURN_IF_ERROR(Check(api.wait_event(lane.stream.handle(), frame_.lanes[earlier].event.get())));
  }
  UF_RETURN_IF_ERROR(run_steps());
  if (!graph.hands_over) return Ok();
  if (lane.event == nullptr) {
    ufb_event* event = nullptr;
    UF_RETURN_IF_ERROR(Check(api.create_event(graph.space->handle(), &event)));
    lane.event = {event, api.destroy_event};
  }
  return Check(api.record_event(lane.stream.handle(), lane.event.get()));
}

// After a failure too: no memory may go while the device is using it.
void Execution::Settle(Lane& lane) {
  if (lane.stream.handle() != nullptr) Fail(Guarded([&] { return lane.stream.Synchronize(); }));
  lane.stream = {};
  lane.held.clear();
}

void Execution::Fail(Status status) {
  if (status.ok()) return;
  const std::scoped_lock lock(error_mutex_);
  if (error_.ok()) error_ = std::move(status);
  frame_.has_failed = true;
}

Status Execution::Deliver(size_t index, Buffer& output) const {
  const Record& record = *frame_.record;
  const RunOptions& options = *frame_.options;
  output = frame_.BufferOf(record.output_slots[index]);
  if (!options.output_buffers.empty() && options.output_buffers[index].present()) {
    const Buffer& given = options.output_buffers[index];
    if (output.storage == nullptr || given.storage == nullptr || given.dtype != output.dtype ||
        given.dims != output.dims) {
      return InvalidArgument("output \"{}\" is {}{}, but the buffer for it is {}{}", plan_.graph.outputs[index].name,
                             output.dtype, FormatExtents(output.dims), given.dtype, FormatExtents(given.dims));
    }
    if (output.storage != given.storage || !given.is_dense()) UF_RETURN_IF_ERROR(CopyInto(output, given));
    output = given;
    return Ok();
  }
  // The caller may write to an output, so it must not share memory with an input, a constant or another output.
  const SlotId root = record.roots[record.output_slots[index]];
  const StepId producer = plan_.slots[root].producer;
  const bool is_its_own = producer != kNoStep && plan_.steps[producer].kind != StepKind::kStructural &&
                          record.kept[root] == nullptr && record.output_at[root] == static_cast<int>(index);
  if (is_its_own || options.nested || !output.present()) return Ok();
  UF_ASSIGN_OR_RETURN(output, Duplicate(output, plan_.MemoryOf(output.device())));
  return Ok();
}

void Execution::End(bool succeeded) {
  if (replays_ && succeeded) {
    for (const PlanInput& input : plan_.inputs) frame_.buffers[input.slot].storage = nullptr;
    for (const SlotId slot : frame_.record->fresh_slots) frame_.buffers[slot].storage = nullptr;
  } else {
    std::fill(frame_.buffers.begin(), frame_.buffers.end(), Buffer());
  }
  for (Buffer& input : converted_inputs_) {
    if (input.present()) input = {};
  }
  if (succeeded) {
    frame_.record->is_complete = true;
  } else if (frame_.record != nullptr && frame_.has_failed) {
    // An instance may be in any state after a failure.
    records_.clear();
    std::fill(frame_.latest_instances.begin(), frame_.latest_instances.end(), nullptr);
  } else if (frame_.record != nullptr && !frame_.record->is_complete) {
    records_.pop_front();
  }
  frame_.record = nullptr;
  frame_.has_failed.store(false, std::memory_order_relaxed);
  replays_ = false;
  error_ = Ok();
}

}  // namespace upflow
