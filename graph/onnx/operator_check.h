#pragma once

#include "graph/base/status.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/import_options.h"

namespace upflow::onnx {

// Fails with a list of all the operators that the graph, its bodies and the functions it calls need and we lack.
Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions,
                      const CustomOps& custom);

// Null if the node's operator is none of them.
std::shared_ptr<const OpDef> FindCustomOp(const CustomOps& custom, const proto::NodeProto& node);

}  // namespace upflow::onnx
