#pragma once

// For a translation whose node has graphs as attributes, which it calls where it chooses, also inside a loop.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/onnx/proto.h"
#include "graph/ops/builder.h"

namespace upflow::onnx {

class Subgraphs {
 public:
  using Exprs = std::vector<ops::Expr>;
  // Adds the nodes of a message to `graph`, and gives its outputs. `captured` stands for what it reads from outside.
  using Inliner =
      std::function<Result<std::vector<ValueId>>(Graph& graph, const proto::GraphProto& message,
                                                 std::span<const ValueId> inputs, std::span<const ValueId> captured)>;
  // Writes a turn from the loop's `carried` and `fixed` values. Gives whether to go on, and then the next `carried`.
  using Turn =
      std::function<Exprs(ops::Builder& b, const Subgraphs& subgraphs, const Exprs& carried, const Exprs& fixed)>;

  Subgraphs(Graph& graph, const proto::NodeProto& node, std::vector<ValueId> captured, Inliner inliner);

  // Null if the node lacks it.
  const proto::GraphProto* Find(std::string_view attribute) const;
  // In both, `b` writes into this object's graph.
  Exprs Call(ops::Builder& b, const proto::GraphProto& message, const Exprs& inputs) const;
  Exprs Loop(ops::Builder& b, ops::Expr most_turns, ops::Expr starts, const Exprs& carried, const Exprs& fixed,
             const Turn& turn) const;

 private:
  Graph& graph_;
  const proto::NodeProto& node_;
  std::vector<ValueId> captured_;
  Inliner inliner_;
};

}  // namespace upflow::onnx
