#include "scheduler/run/program.h"

#include <algorithm>

#include "graph/base/mapped_file.h"
#include "scheduler/plan/compile.h"
#include "scheduler/run/execution.h"

namespace upflow {

Result<std::unique_ptr<Program>> Program::Compile(Graph graph, const CompileOptions& options) {
  Decisions decisions;
  UF_ASSIGN_OR_RETURN(std::unique_ptr<const Plan> plan, CompilePlan(std::move(graph), options, decisions));
  return std::make_unique<Program>(std::move(plan));
}

Program::Program(std::unique_ptr<const Plan> plan) : plan_(std::move(plan)) {
  const auto watch = [&](const Storage* storage) {
    const auto file = storage != nullptr ? MappedFile::Behind(storage->owner()) : nullptr;
    if (file != nullptr && std::ranges::count(mapped_files_, file) == 0) mapped_files_.push_back(file);
  };
  for (const Slot& slot : plan_->slots) watch(slot.constant.get());
  for (const PlanInput& input : plan_->inputs) watch(input.default_value.storage.get());
}

Program::~Program() = default;

Status Program::Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const {
  if (inputs.size() != plan_->inputs.size() || outputs.size() != plan_->outputs.size()) {
    return InvalidArgument("the graph has {} inputs and {} outputs, but was given {} and {}", plan_->inputs.size(),
                           plan_->outputs.size(), inputs.size(), outputs.size());
  }
  for (const auto& file : mapped_files_) UF_RETURN_IF_ERROR(file->CheckUnchanged());
  std::unique_ptr<Execution> execution;
  std::unique_lock lock(mutex_);
  if (!idle_.empty()) {
    execution = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  const bool may_hold_arenas = execution != nullptr && plan_->replayable;
  if (execution == nullptr) execution = std::make_unique<Execution>(*plan_);
  Status status = execution->Run(inputs, options, outputs);
  if (status.code() == ErrorCode::kOutOfMemory && may_hold_arenas) {
    // What earlier shapes left behind must not fail a run that would fit by itself.
    lock.lock();
    std::vector<std::unique_ptr<Execution>> others = std::exchange(idle_, {});
    lock.unlock();
    others.clear();
    execution = std::make_unique<Execution>(*plan_);
    std::ranges::fill(outputs, Buffer());
    status = execution->Run(inputs, options, outputs);
  }
  lock.lock();
  idle_.push_back(std::move(execution));
  return status;
}

Result<std::vector<Buffer>> Program::Run(std::span<const Buffer> inputs, RunControl& control) const {
  UF_RETURN_IF_ERROR(control.Check());  // A body may have no kernel before which to check.
  std::vector<Buffer> outputs(plan_->outputs.size());
  UF_RETURN_IF_ERROR(Run(PointersTo(inputs), {.control = control, .nested = true}, outputs));
  return outputs;
}

std::vector<const Buffer*> PointersTo(std::span<const Buffer> buffers) {
  std::vector<const Buffer*> pointers;
  pointers.reserve(buffers.size());
  for (const Buffer& buffer : buffers) pointers.push_back(&buffer);
  return pointers;
}

}  // namespace upflow
