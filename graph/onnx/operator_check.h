#pragma once

#include "graph/base/status.h"
#include "graph/onnx/functions.h"

namespace upflow::onnx {

// Fails with a list of all the operators that the graph, its bodies and the functions it calls need and we lack.
// If there are none, fails on the first attribute that a node's operator does not have.
Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions);

}  // namespace upflow::onnx
