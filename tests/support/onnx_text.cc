#include "tests/support/onnx_text.h"

#include <onnx/defs/parser.h>

#include <algorithm>
#include <stdexcept>

namespace upflow::testing {

std::string OnnxFromText(std::string_view text) {
  constexpr std::string_view kHeader =
      R"(<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1, "upflow" : 1]>)";
  std::string source(text);
  const size_t first = source.find_first_not_of(" \n");
  if (first == std::string::npos || source[first] != '<') source.insert(0, kHeader);

  upflow_onnx::ModelProto model;
  const auto status = upflow_onnx::OnnxParser::Parse(model, source.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  return model.SerializeAsString();
}

std::string WithConstantInputs(const std::string& model, size_t first, const std::vector<std::string>& elements) {
  upflow_onnx::ModelProto proto;
  proto.ParseFromString(model);
  upflow_onnx::GraphProto& graph = *proto.mutable_graph();
  for (size_t index = 0; index < elements.size(); ++index) {
    upflow_onnx::ValueInfoProto& input = *graph.mutable_input(index);
    upflow_onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    if (std::ranges::count(graph.initializer(), input.name(), &upflow_onnx::TensorProto::name) > 0) continue;
    if (index < first) {
      for (int axis = 0; axis + 1 < type.shape().dim_size(); ++axis) type.mutable_shape()->mutable_dim(axis)->Clear();
      continue;
    }
    upflow_onnx::TensorProto& constant = *graph.add_initializer();
    constant.set_name(input.name());
    constant.set_data_type(type.elem_type());
    for (const auto& extent : type.shape().dim()) constant.add_dims(extent.dim_value());
    constant.set_raw_data(elements[index]);
  }
  graph.mutable_input()->DeleteSubrange(first, elements.size() - first);
  return proto.SerializeAsString();
}

}  // namespace upflow::testing
