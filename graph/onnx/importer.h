#pragma once

#include <span>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/onnx/import_options.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/raw_data.h"

namespace upflow::onnx {

// Turns messages into the IR: sorts nodes, expands functions, closes bodies and infers every type.
Result<Graph> ImportModel(proto::ModelProto& message, RawDataSource& source, const ImportOptions& options);

// The function body of a node whose present inputs have `input_types`, and which are all named differently.
Result<Graph> ImportFunctionCall(const proto::NodeProto& call, int opset, std::span<const Type> input_types,
                                 const ImportOptions& custom);

}  // namespace upflow::onnx
