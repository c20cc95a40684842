#pragma once

#include <span>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/raw_data.h"
#include "graph/shape/type.h"

namespace upflow::onnx {

// An empty one if the node lacks it.
const proto::AttributeProto& AttributeOf(const proto::NodeProto& node, std::string_view name);

// The kind and element type that a message declares, and its tensor's shape if it has one.
struct DeclaredType {
  Kind kind = Kind::kTensor;
  DType dtype = DType::kUndefined;
  const proto::TensorShapeProto* shape = nullptr;
};
Result<DeclaredType> ReadType(const proto::TypeProto& message);
proto::TypeProto WriteType(const Type& type);

// A sparse tensor becomes dense, and a type the two integers {Kind, DType}. A graph is an error unless it is skipped.
Result<Attributes> ReadAttributes(const proto::NodeProto& node, bool skip_graphs, RawDataSource& source);
Status WriteAttribute(const Attributes::Entry& attribute, proto::AttributeProto& message);
// A message for the node, with names of its own for the operands. An absent input has an undefined dtype.
Status WriteCall(const Node& node, std::span<const Type> input_types, proto::NodeProto& call);

// The value of a Constant node.
Result<Tensor> ReadConstant(const proto::NodeProto& node, RawDataSource& source);

}  // namespace upflow::onnx
