#pragma once

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ir/model_interface.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// `graph` is the message as it was imported, before any pass.
Result<ModelInterface> ReadInterface(const proto::ModelProto& message, const Graph& graph);

}  // namespace upflow::onnx
