#pragma once

#include "graph/base/status.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/import_options.h"
#include "graph/onnx/outline.h"

namespace upflow::onnx {

// Those that it imports, and those that it may use without.
Result<Opsets> OpsetsOf(const proto::ModelProto& model);

// The operators that the graph, its bodies and the functions it calls need and we lack.
std::vector<MissingOperator> FindMissingOperators(const proto::GraphProto& graph, const Opsets& opsets,
                                                  const FunctionLibrary& functions, const CustomOps& custom);
// Fails with a list of them.
Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions,
                      const CustomOps& custom);

// Null if the node's operator is none of them.
std::shared_ptr<const OpDef> FindCustomOp(const CustomOps& custom, const proto::NodeProto& node);

}  // namespace upflow::onnx
