#pragma once

#include <functional>
#include <span>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ops/control/control_flow.h"

namespace upflow::onnx {

// Completes a graph that has only its symbols so far, given the types of its inputs.
using BodyBuilder = std::function<Status(Graph& body, std::span<const Type> input_types)>;

// Builds a body for the most exact input types that hold on every turn.
Result<Graph> BuildBody(const ops::BodySignature& first_turn, const BodyBuilder& build);

}  // namespace upflow::onnx
