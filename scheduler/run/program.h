#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "scheduler/plan/compile_options.h"
#include "scheduler/plan/plan.h"

namespace upflow {

class Execution;
class MappedFile;

// A plan with a pool of executions, so that any number of threads can run it at once.
class Program final : public StructuralOp {
 public:
  static Result<std::unique_ptr<Program>> Compile(Graph graph, const CompileOptions& options);
  explicit Program(std::unique_ptr<const Plan> plan);
  ~Program() override;

  const Plan& plan() const { return *plan_; }

  // There is one input and one output for each of the graph's. An input that is null takes its default.
  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const;
  // As the body of a structural operator.
  Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& control) const override;

 private:
  const std::unique_ptr<const Plan> plan_;
  std::vector<std::shared_ptr<const MappedFile>> mapped_files_;  // Of its weights.
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Execution>> idle_;
};

std::vector<const Buffer*> PointersTo(std::span<const Buffer> buffers);

}  // namespace upflow
