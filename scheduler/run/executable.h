#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "scheduler/plan/compile_options.h"
#include "scheduler/plan/plan.h"
#include "scheduler/run/callees.h"
#include "scheduler/run/execution_pool.h"
#include "scheduler/run/footprint.h"
#include "scheduler/run/run_options.h"

namespace upflow {

class MappedFile;

// A plan with a pool of executions, so that any number of threads can run it at once.
class Executable final : public StructuralOp {
 public:
  using Maker = std::function<Result<std::unique_ptr<Executable>>(std::span<const Buffer* const> inputs)>;

  // `compiler` may be null if no kernel is deferred.
  static Result<std::unique_ptr<Executable>> Compile(Graph graph, const CompileOptions& options,
                                                     const Compiler* compiler = nullptr);
  // `make_general` is optional. Its executable takes the inputs whose extents differ where the plan takes them as
  // equal. It is given the first such inputs, by one thread at a time, and may refuse them.
  static Result<std::unique_ptr<Executable>> Of(std::shared_ptr<const Plan> plan, const Compiler* compiler,
                                                Maker make_general = nullptr);
  Executable(std::shared_ptr<const Plan> plan, Maker make_general);
  ~Executable() override;

  const Plan& plan() const { return *plan_; }
  ExecutionPool& executions() const { return executions_; }

  // There is one input and one output for each of the graph's. An input that is null takes its default. Unless the run
  // is nested, it waits its turn, and fails for want of memory only if it does not fit by itself.
  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const;
  // As the body of a structural operator.
  Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& control) const override;

 private:
  Status MakeCallees(const Compiler* compiler);
  Status RunInTurn(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const;
  Status RunOnce(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const;
  Status CheckMappedFiles() const;
  Result<const Executable*> General(std::span<const Buffer* const> inputs) const;

  const std::shared_ptr<const Plan> plan_;
  Callees callees_;
  std::vector<bool> results_on_device_;                          // As a body; empty if all go to the host.
  std::vector<std::shared_ptr<const MappedFile>> mapped_files_;  // Of its weights.
  std::vector<Allocator*> allocators_;
  mutable ExecutionPool executions_;
  mutable FootprintEstimate footprint_;
  const Maker make_general_;
  mutable std::mutex general_mutex_;
  mutable std::unique_ptr<const Executable> general_;
};

std::vector<const Buffer*> PointersTo(std::span<const Buffer> buffers);

}  // namespace upflow
