#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "graph/ir/graph.h"
#include "scheduler/memory/buffer.h"
#include "scheduler/queue/run_control.h"

namespace upflow {

// Something that the scheduler runs itself, with buffers in and buffers out: control flow, a sequence or optional
// operator, or the compiled body of one. Immutable, and shared by runs.
//
// Tensors are dense, and on the host but for those of control flow, which lie where its plan says. An absent input and
// an empty optional are buffers that are not present(); any other optional is its content. Outputs may share storage
// with inputs, and nobody writes to either.
class StructuralOp {
 public:
  virtual ~StructuralOp() = default;
  virtual Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& control) const = 0;
};

// Picks elements of a tensor in a device's memory, without their visiting the host.
class DeviceGather {
 public:
  virtual ~DeviceGather() = default;
  // Element [i, j] of the result is the one at rows[i] + columns[j] in the storage of `source`.
  virtual Result<Buffer> Pick(const Buffer& source, const Extents& rows, const Extents& columns,
                              RunControl& control) const = 0;
  // A dense copy of a view.
  Result<Buffer> MakeDense(const Buffer& view, RunControl& control) const;
};

// Where each element of a view lies in its storage, in row-major order.
Extents OffsetsOf(ExtentsView dims, ExtentsView strides, int64_t first);

struct StructuralContext {
  const Graph& graph;  // Not to be kept.
  Memory host_memory;  // Counts against the memory limit.
  const DeviceGather& gather;
  // Makes runnable the plan of one of the node's bodies. Its Run() takes the body's inputs, captures included.
  std::function<Result<std::unique_ptr<StructuralOp>>(size_t index)> body;
};

// For a node whose operator is kStructural.
Result<std::unique_ptr<StructuralOp>> MakeStructuralOp(const Node& node, const StructuralContext& context);

}  // namespace upflow
