#pragma once

#include "graph/base/status.h"
#include "graph/onnx/functions.h"

namespace upflow::onnx {

// Fails with a list of all the operators that the graph, its bodies and the functions it calls need and we lack.
Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions);

}  // namespace upflow::onnx
