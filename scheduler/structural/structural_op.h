#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "graph/ir/graph.h"
#include "scheduler/run/run_options.h"

namespace upflow {

// Something that the scheduler runs itself, with buffers in and buffers out: control flow, a sequence or optional
// operator, or the compiled body of one. Immutable, and shared by runs.
//
// Tensors are dense and on the host. An absent input and an empty optional are buffers that are not present(); any
// other optional is its content. Outputs may share storage with inputs, and nobody writes to either.
class StructuralOp {
 public:
  virtual ~StructuralOp() = default;
  virtual Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& control) const = 0;
};

struct StructuralContext {
  const Graph& graph;  // Not to be kept.
  Memory host_memory;  // Counts against the memory limit.
  // Compiles a body like any graph. Its Run() takes the body's inputs, captures included.
  std::function<Result<std::unique_ptr<StructuralOp>>(const Graph& body)> compile;
};

// For a node whose operator is kStructural.
Result<std::unique_ptr<StructuralOp>> MakeStructuralOp(const Node& node, const StructuralContext& context);

}  // namespace upflow
