#include "scheduler/run/executable.h"

#include <algorithm>

#include "graph/base/mapped_file.h"
#include "scheduler/device/runtime.h"
#include "scheduler/os/clock.h"
#include "scheduler/plan/compile.h"
#include "scheduler/run/execution.h"
#include "scheduler/run/input_check.h"
#include "scheduler/run/turn.h"

namespace upflow {
namespace {

int64_t CountOfAll(std::span<const Buffer* const> inputs) {
  int64_t count = 0;
  for (const Buffer* input : inputs) count += input != nullptr ? CountOf(input->dims) : 0;
  return count;
}

}  // namespace

Result<std::unique_ptr<Executable>> Executable::Compile(Graph graph, const CompileOptions& options,
                                                        const Compiler* compiler) {
  Decisions decisions;
  UF_ASSIGN_OR_RETURN(std::unique_ptr<const Plan> plan, CompilePlan(std::move(graph), options, decisions));
  return Of(std::move(plan), compiler);
}

Result<std::unique_ptr<Executable>> Executable::Of(std::shared_ptr<const Plan> plan, const Compiler* compiler,
                                                   Maker make_general) {
  auto executable = std::make_unique<Executable>(std::move(plan), std::move(make_general));
  UF_RETURN_IF_ERROR(executable->MakeCallees(compiler));
  return executable;
}

Executable::Executable(std::shared_ptr<const Plan> plan, Maker make_general)
    : plan_(std::move(plan)), executions_(*plan_, callees_), make_general_(std::move(make_general)) {
  const auto watch = [&](const Storage* storage) {
    const auto file = storage != nullptr ? MappedFile::Behind(storage->owner()) : nullptr;
    if (file != nullptr && std::ranges::count(mapped_files_, file) == 0) mapped_files_.push_back(file);
  };
  for (const Slot& slot : plan_->slots) watch(slot.constant.get());
  for (const PlanInput& input : plan_->inputs) watch(input.default_value.storage.get());
  allocators_.push_back(plan_->MemoryOf(nullptr).allocator.get());
  for (const std::shared_ptr<Device>& device : plan_->devices) {
    Allocator* allocator = device->memory().allocator.get();
    if (std::ranges::count(allocators_, allocator) == 0) allocators_.push_back(allocator);
  }
}

Executable::~Executable() = default;

Status Executable::MakeCallees(const Compiler* compiler) {
  for (StepId id = 0; id < std::ssize(plan_->steps); ++id) {
    const Step& step = plan_->steps[id];
    if (step.kind != StepKind::kStructural) continue;
    const Node& node = plan_->graph.nodes[step.nodes[0]];
    callees_.by_step.resize(plan_->steps.size());
    if (step.is_deferred) {
      if (compiler == nullptr) return Unsupported("{}: its structure is unknown until it runs", node);
      callees_.by_step[id] = compiler->Defer(*plan_, step);
      continue;
    }
    const auto body = [&](size_t index) -> Result<std::unique_ptr<StructuralOp>> {
      const Bodies& bodies = plan_->bodies.at(step.nodes[0]);
      UF_ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable, Of(bodies.plans.at(index), compiler));
      executable->results_on_device_ = bodies.results_on_device;
      return executable;
    };
    const StructuralContext context{plan_->graph, plan_->MemoryOf(nullptr), callees_.gather, body};
    UF_ASSIGN_OR_RETURN(callees_.by_step[id], MakeStructuralOp(node, context).In("{}", node));
  }
  return Ok();
}

Status Executable::Run(std::span<const Buffer* const> inputs, const RunOptions& options,
                       std::span<Buffer> outputs) const {
  if (inputs.size() != plan_->inputs.size() || outputs.size() != plan_->outputs.size()) {
    return InvalidArgument("the graph has {} inputs and {} outputs, but was given {} and {}", plan_->inputs.size(),
                           plan_->outputs.size(), inputs.size(), outputs.size());
  }
  UF_RETURN_IF_ERROR(CheckMappedFiles());
  Status status =
      options.nested || Turn::is_taken() ? RunOnce(inputs, options, outputs) : RunInTurn(inputs, options, outputs);
  if (status.ok()) return CheckMappedFiles();  // One may have changed under the run.
  if (!make_general_ || !IsAboutSharedExtents(status, *plan_, inputs)) return status;
  UF_ASSIGN_OR_RETURN(const Executable* general, General(inputs).In("{}", status));
  Status second = general->Run(inputs, options, outputs);
  if (second.code() != ErrorCode::kInvalidArgument) return second;
  return second.message() == status.message() ? second : second.In("{}", status);
}

Status Executable::RunInTurn(std::span<const Buffer* const> inputs, const RunOptions& options,
                             std::span<Buffer> outputs) const {
  RunControl& control = options.control;
  const StopCheck should_stop = [&control] { return control.Check().In("waiting for its turn"); };
  const int64_t input_count = CountOfAll(inputs);
  Admission::Ticket ticket(plan_->runtime().admission(), plan_->blocks_on != nullptr, footprint_.For(input_count));
  UF_RETURN_IF_ERROR(ticket.Enter(should_stop));
  const Turn turn;
  Status status = RunOnce(inputs, options, outputs);
  const auto lacks_memory = [&] { return status.code() == ErrorCode::kOutOfMemory && control.may_retry(); };
  if (lacks_memory() && ticket.had_company()) {
    std::ranges::fill(outputs, Buffer());
    UF_RETURN_IF_ERROR(ticket.EnterAmongFewer(should_stop));
    control.BeginRetry(/*is_frugal=*/false);
    status = RunOnce(inputs, options, outputs);
  }
  if (lacks_memory()) {
    // Neither other runs nor what earlier ones left behind may fail a run that fits by itself.
    std::ranges::fill(outputs, Buffer());
    UF_RETURN_IF_ERROR(ticket.EnterAlone(should_stop));
    executions_.Clear();
    for (const std::shared_ptr<Device>& device : plan_->devices) device->DestroyIdleStreams();
    control.BeginRetry(/*is_frugal=*/true);
    status = RunOnce(inputs, options, outputs);
  }
  if (status.ok()) footprint_.Note(input_count, control.footprint());
  for (Allocator* allocator : allocators_) allocator->Age(Now);
  return status;
}

Status Executable::RunOnce(std::span<const Buffer* const> inputs, const RunOptions& options,
                           std::span<Buffer> outputs) const {
  std::unique_ptr<Execution> execution = executions_.Take();
  Status status = execution->Run(inputs, options, outputs);
  executions_.GiveBack(std::move(execution));
  return status;
}

Status Executable::CheckMappedFiles() const {
  for (const auto& file : mapped_files_) UF_RETURN_IF_ERROR(file->CheckUnchanged());
  return Ok();
}

Result<const Executable*> Executable::General(std::span<const Buffer* const> inputs) const {
  const std::scoped_lock lock(general_mutex_);
  if (general_ == nullptr) {
    UF_ASSIGN_OR_RETURN(general_, make_general_(inputs));
  }
  return general_.get();
}

Result<std::vector<Buffer>> Executable::Run(std::span<const Buffer> inputs, RunControl& control) const {
  UF_RETURN_IF_ERROR(control.Check());  // A body may have no kernel before which to check.
  std::vector<Buffer> outputs(plan_->outputs.size());
  const RunOptions options{.control = control,
                           .nested = true,
                           .outputs_on_device = results_on_device_.empty() ? nullptr : &results_on_device_};
  UF_RETURN_IF_ERROR(Run(PointersTo(inputs), options, outputs));
  return outputs;
}

std::vector<const Buffer*> PointersTo(std::span<const Buffer> buffers) {
  std::vector<const Buffer*> pointers;
  pointers.reserve(buffers.size());
  for (const Buffer& buffer : buffers) pointers.push_back(&buffer);
  return pointers;
}

}  // namespace upflow
