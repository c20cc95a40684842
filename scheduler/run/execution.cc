#include "scheduler/run/execution.h"

#include <algorithm>
#include <set>

#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"
#include "scheduler/run/in_place.h"
#include "scheduler/run/input_check.h"
#include "scheduler/run/replay.h"
#include "scheduler/run/stages.h"
#include "scheduler/run/turn.h"

namespace upflow {
namespace {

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

bool IsUsable(const Plan& plan, const Buffer& tensor, const PlanInput& input) {
  return IsDirectlyUsable(plan, tensor, nullptr) || IsDirectlyUsable(plan, tensor, input.only_read_on) ||
         (!input.is_read && tensor.storage != nullptr);
}

// One element is one element, whether it is given as a scalar or as [1].
bool DiffersOnlyInRank(const Buffer& given, const Type& expected) {
  return expected.shape && given.dims.size() + expected.rank() == 1 && expected.kind == Kind::kTensor &&
         given.storage != nullptr && given.layout == Layout::kRowMajor && CountOf(given.dims) == 1 &&
         ProductOf(*expected.shape) == 1;
}

}  // namespace

Status Execution::Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) {
  frame_.options = &options;
  return End(Guarded([&]() -> Status {
    UF_RETURN_IF_ERROR(Begin(inputs));
    RunKernelGraphs();
    UF_RETURN_IF_ERROR(error_);
    UF_RETURN_IF_ERROR(DetachOutputsFromInputs(frame_));
    for (size_t index = 0; index < outputs.size(); ++index) UF_RETURN_IF_ERROR(Deliver(index, outputs[index]));
    return Ok();
  }));
}

bool Execution::CanEnqueue(const Plan& plan, const Device& device, std::span<const Buffer* const> inputs,
                           std::span<const Buffer> output_buffers) {
  if (plan.kernel_graphs.size() != 1 || plan.kernel_graphs[0].space != &device || !plan.is_predictable) return false;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Buffer* input = inputs[index];
    if (input == nullptr || !input->present() || !IsUsable(plan, *input, plan.inputs[index])) return false;
  }
  std::set<SlotId> roots;
  for (size_t index = 0; index < plan.outputs.size(); ++index) {
    const SlotId root = plan.slots[plan.outputs[index].where_computed].root;
    const StepId producer = plan.slots[root].producer;
    if (producer == kNoStep || plan.steps[producer].kind != StepKind::kKernel || !roots.insert(root).second)
      return false;
    if (output_buffers.empty()) continue;
    const Buffer& given = output_buffers[index];
    if (!IsDirectlyUsable(plan, given, plan.slots[root].space) ||
        std::ranges::any_of(inputs, [&](const Buffer* input) { return Overlap(*input, given); })) {
      return false;
    }
  }
  return true;
}

Status Execution::Enqueue(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) {
  frame_.options = &options;
  Stream& stream = frame_.in_flight[0].stream;
  std::swap(stream, *options.shared_stream);
  Status status = Guarded([&]() -> Status {
    UF_RETURN_IF_ERROR(Begin(inputs));
    UF_RETURN_IF_ERROR(RunSteps(0));
    for (size_t index = 0; index < outputs.size(); ++index) UF_RETURN_IF_ERROR(Deliver(index, outputs[index]));
    return Ok();
  });
  std::swap(stream, *options.shared_stream);
  return status;
}

Status Execution::EndEnqueued(Status status) {
  frame_.in_flight[0].held.clear();
  Fail(status);
  return End(std::move(status));
}

Status Execution::Begin(std::span<const Buffer* const> inputs) {
  ++frame_.run_number;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const bool is_given = inputs[index] != nullptr && inputs[index]->present();
    UF_RETURN_IF_ERROR(AcceptInput(index, is_given ? *inputs[index] : plan_.inputs[index].default_value));
  }
  MakeKey();
  frame_.record = records_.Find(key_);
  if (frame_.record == nullptr || std::ranges::any_of(plan_.inputs, &PlanInput::only_gives_updates)) {
    UF_RETURN_IF_ERROR(CheckInputs(plan_.graph, frame_.inputs));
    if (frame_.record == nullptr) AddRecord();
    NoteInputTypes();
  }
  frame_.routing = &frame_.record->family->routing;
  for (size_t index = 0; index < inputs.size(); ++index) frame_.Bind(plan_.inputs[index].slot, *frame_.inputs[index]);
  UF_RETURN_IF_ERROR(BorrowArenas());
  // From here on only the copy of a converted input is seen, so nothing else notices that an output overwrites it.
  for (const Buffer& given : frame_.options->output_buffers) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const bool is_converted = inputs[index] != nullptr && converted_inputs_[index].present();
      if (is_converted && Overlap(*inputs[index], given)) frame_.options->control.ForbidRetry();
    }
  }
  for (size_t slot = 0; !only_launches() && slot < plan_.slots.size(); ++slot) {
    frame_.remaining_uses[slot].store(frame_.routing->uses[slot], std::memory_order_relaxed);
  }
  return Ok();
}

// Kernels get dense, aligned tensors, on the host unless they are already where they are needed.
Status Execution::AcceptInput(size_t index, const Buffer& given) {
  const Buffer*& input = frame_.inputs[index] = &given;
  Buffer& converted = converted_inputs_[index];
  const auto is_on_host = [&](const Buffer& buffer) { return IsDirectlyUsable(plan_, buffer, nullptr); };
  // The items of a sequence are looked at where it enters the model, and not again at each turn of a loop.
  const bool is_usable = given.is_sequence()
                             ? frame_.options->nested || std::ranges::all_of(given.items->ToVector(), is_on_host)
                             : !given.present() || IsUsable(plan_, given, plan_.inputs[index]);
  if (!is_usable) {
    UF_ASSIGN_OR_RETURN(converted, Convert(given, plan_.inputs[index]));
    input = &converted;
  }
  const Type& expected = plan_.graph.type(plan_.graph.inputs[index].value);
  if (!DiffersOnlyInRank(given, expected)) return Ok();
  if (is_usable) converted = given;
  converted.dims.assign(expected.rank(), 1);
  input = &converted;
  return Ok();
}

Result<Buffer> Execution::Convert(const Buffer& given, const PlanInput& input) const {
  const bool is_view_on_device = given.strides && given.device() != nullptr && given.device() == input.only_read_on;
  return is_view_on_device ? frame_.callees.gather.MakeDense(given, frame_.options->control)
                           : Duplicate(given, plan_.MemoryOf(nullptr));
}

bool Execution::StaysOnDevice(size_t output) const {
  const RunOptions& options = *frame_.options;
  if (options.outputs_on_device != nullptr) return (*options.outputs_on_device)[output];
  const bool is_given = !options.output_buffers.empty() && options.output_buffers[output].present();
  return is_given ? options.output_buffers[output].device() != nullptr : options.keep_on_device;
}

// All that tells records apart. No shape follows from the length of a sequence.
void Execution::MakeKey() {
  key_.clear();
  for (size_t index = 0; index < plan_.inputs.size(); ++index) {
    const Buffer* input = frame_.inputs[index];
    key_.push_back(static_cast<int64_t>(input->dtype) | (input->device() != nullptr ? 1 << 8 : 0) |
                   (input->is_sequence() ? 1 << 9 : 0) | (input->present() ? 1 << 10 : 0) |
                   std::ssize(input->dims) << 11);
    if (input->is_sequence()) {
      key_.push_back(input->items->empty() ? 0 : 1);
    } else if (!plan_.inputs[index].only_gives_updates) {
      key_.insert(key_.end(), input->dims.begin(), input->dims.end());
    }
  }
  for (size_t index = 0; plan_.blocks_on != nullptr && index < plan_.outputs.size(); ++index)
    key_.push_back(StaysOnDevice(index) ? 1 : 0);
}

void Execution::AddRecord() {
  std::vector<bool> on_device;
  on_device.reserve(plan_.inputs.size() + plan_.outputs.size());
  for (const Buffer* input : frame_.inputs) on_device.push_back(input->device() != nullptr);
  for (size_t index = 0; index < plan_.outputs.size(); ++index) {
    on_device.push_back(plan_.blocks_on != nullptr && StaysOnDevice(index));
  }
  frame_.record = &records_.Add(key_, on_device);
}

void Execution::NoteInputTypes() {
  for (size_t index = 0; index < plan_.inputs.size(); ++index) {
    const Buffer& input = *frame_.inputs[index];
    frame_.NoteType(plan_.graph.inputs[index].value, {.dtype = input.dtype, .shape = ShapeOf(input.dims)});
  }
}

// Shapes that repeat get arenas of their exact size, and new ones those that the new ones before them have needed.
Status Execution::BorrowArenas() {
  Record& record = *frame_.record;
  if (record.is_complete && record.bounds.version() == 0) {
    record.bounds.FitExactly(record.ArenaNeeds(plan_));
    record.fits_bounds = true;
  }
  ArenaBounds& bounds = record.is_complete ? record.bounds : record.family->bounds;
  const ArenaPlan* arena_plan = frame_.options->control.is_frugal() ? nullptr : bounds.PlanFor(plan_, *frame_.routing);
  if (arena_plan != nullptr) UF_RETURN_IF_ERROR(frame_.arenas.Borrow(*arena_plan));
  replays_ = record.is_complete && record.fits_bounds && arena_plan != nullptr;
  if (replays_) {
    PlaceInArenas(frame_);
  } else {
    record.launch_lists.clear();
    record.placed_for = 0;
  }
  return Ok();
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
      flow_graph_ = std::make_unique<FlowGraph>(VerticesOf(plan_), [this](int index) {
        const Turn turn;  // This may be a worker, or a device's thread.
        RunKernelGraph(index);
      });
    }
    flow_graph_->Run();
  });
  for (int index = 0; !has_flowed && index < std::ssize(plan_.kernel_graphs); ++index) RunKernelGraph(index);
  for (InFlight& in_flight : frame_.in_flight) Settle(in_flight);
}

void Execution::RunKernelGraph(int index) {
  if (frame_.has_failed) return;
  Fail(Guarded([&] { return RunOnStream(index); }));
  if (!plan_.kernel_graphs[index].hands_over) Settle(frame_.in_flight[index]);
}

Status Execution::RunOnStream(int index) {
  const KernelGraph& graph = plan_.kernel_graphs[index];
  if (graph.space == nullptr) {
    std::optional<Threads::Launching> launching;
    if (!frame_.options->nested) launching.emplace(plan_.runtime().threads());
    return RunSteps(index);
  }

  const ufb_backend& api = graph.space->api();
  InFlight& in_flight = frame_.in_flight[index];
  UF_ASSIGN_OR_RETURN(in_flight.stream, graph.space->LeaseStream());
  for (const int earlier : graph.after) {
    if (!plan_.kernel_graphs[earlier].hands_over) continue;
    UF_RETURN_IF_ERROR(Check(api.wait_event(in_flight.stream.handle(), frame_.in_flight[earlier].event.get())));
  }
  UF_RETURN_IF_ERROR(RunSteps(index));
  if (!graph.hands_over) return Ok();
  if (in_flight.event == nullptr) {
    ufb_event* event = nullptr;
    UF_RETURN_IF_ERROR(Check(api.create_event(graph.space->handle(), &event)));
    in_flight.event = {event, api.destroy_event};
  }
  return Check(api.record_event(in_flight.stream.handle(), in_flight.event.get()));
}

Status Execution::RunSteps(int index) {
  const auto count = static_cast<int>(plan_.kernel_graphs[index].steps.size());
  return replays_ ? Replay(frame_, index) : RunStages(frame_, index, 0, count);
}

// After a failure too: no memory may go while the device is using it.
void Execution::Settle(InFlight& in_flight) {
  if (in_flight.stream.handle() != nullptr) Fail(Guarded([&] { return in_flight.stream.Synchronize(); }));
  in_flight.stream = {};
  in_flight.held.clear();
}

void Execution::Fail(Status status) {
  if (status.ok()) return;
  const std::scoped_lock lock(error_mutex_);
  if (error_.ok()) error_ = std::move(status);
  frame_.has_failed = true;
}

// The caller may write to an output, so it must not share memory with an input, a constant or another output.
bool Execution::OwnsAlone(size_t index, const Buffer& output) const {
  const Routing& routing = *frame_.routing;
  const SlotId root = routing.roots[routing.output_slots[index]];
  if (routing.homes[root] != Home::kOwn || routing.output_at[root] != static_cast<int>(index)) return false;
  if (plan_.steps[plan_.slots[root].producer].kind != StepKind::kStructural) return true;
  // A structural step may hand on anything, so only the frame and `output` may have it. The count is read with no
  // ordering: it is the frame's letting go, later, that orders the caller's writes after a former owner's reads.
  return output.storage != nullptr && output.storage.use_count() == 2 && output.storage->owner() == nullptr &&
         output.dtype != DType::kString;
}

Status Execution::Deliver(size_t index, Buffer& output) const {
  const Routing& routing = *frame_.routing;
  const RunOptions& options = *frame_.options;
  output = frame_.BufferOf(routing.output_slots[index]);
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
  if (options.nested || !output.present() || OwnsAlone(index, output)) return Ok();
  UF_ASSIGN_OR_RETURN(output, Duplicate(output, plan_.MemoryOf(output.device())));
  return Ok();
}

Status Execution::End(Status status) {
  frame_.options->control.NoteFootprint(frame_.arenas.size() + frame_.allocated_bytes.load(std::memory_order_relaxed));
  ReleaseMemory(status.ok());
  if (status.ok() && !only_launches()) {
    status = Guarded([&] {
      UpdateBounds();
      return Ok();
    });
  }
  if (!status.ok() && frame_.record != nullptr) ForgetWhatIsSpoilt(status);
  frame_.record = nullptr;
  for (std::atomic<bool>* flag : {&frame_.has_new_types, &frame_.has_spilled, &frame_.has_failed}) {
    flag->store(false, std::memory_order_relaxed);
  }
  frame_.allocated_bytes.store(0, std::memory_order_relaxed);
  replays_ = false;
  error_ = Ok();
  return status;
}

void Execution::ReleaseMemory(bool succeeded) {
  frame_.arenas.Return();
  if (only_launches() && succeeded) {
    for (const PlanInput& input : plan_.inputs) {
      frame_.buffers[input.slot].storage = nullptr;
      frame_.buffers[input.slot].items.reset();
    }
    for (const SlotId slot : frame_.routing->output_slots)
      frame_.buffers[frame_.routing->roots[slot]].storage = nullptr;
  } else {
    for (Buffer& buffer : frame_.buffers) {
      if (buffer.present()) buffer = {};
    }
  }
  for (Buffer& input : converted_inputs_) {
    if (input.present()) input = {};
  }
}

void Execution::UpdateBounds() {
  Record& record = *frame_.record;
  if (frame_.has_spilled) record.placed_for = 0;
  if (!record.is_complete) {
    record.family->bounds.Observe(record.ArenaNeeds(plan_));
  } else if (frame_.has_new_types || frame_.has_spilled || record.bounds.is_loose() || !record.fits_bounds) {
    record.fits_bounds = record.bounds.Observe(record.ArenaNeeds(plan_));
  }
  record.is_complete = true;
  record.is_blank = false;
}

void Execution::ForgetWhatIsSpoilt(const Status& failure) {
  const bool was_stopped = failure.code() == ErrorCode::kCancelled || failure.code() == ErrorCode::kTimedOut;
  if (frame_.has_failed && !was_stopped) {
    records_.Clear();  // An instance may be in any state, and records share them.
  } else if (!only_launches()) {
    records_.DropLatest();  // It may be half up to date.
  }
}

}  // namespace upflow
