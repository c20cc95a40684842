#include "graph/onnx/old_opsets.h"

#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>

#include <map>

#include "graph/onnx/functions.h"
#include "graph/onnx/node_order.h"
#include "graph/onnx/schemas.h"

namespace upflow::onnx {
namespace {

constexpr int kOldestOpset = 7;

std::map<std::string, int> KnownRanks(const proto::GraphProto& graph) {
  std::map<std::string, int> ranks;
  for (const auto* values : {&graph.input(), &graph.value_info(), &graph.output()}) {
    for (const proto::ValueInfoProto& value : *values) {
      const proto::TypeProto::Tensor& type = value.type().tensor_type();
      if (type.has_shape()) ranks[value.name()] = type.shape().dim_size();
    }
  }
  for (const proto::TensorProto& tensor : graph.initializer()) ranks[tensor.name()] = tensor.dims_size();
  return ranks;
}

// An old PRelu has a slope for each channel, while a new one broadcasts it from the last axis. ONNX's converter takes
// the two for the same.
Status AlignSlopesWithChannels(const std::map<std::string, int>& ranks, proto::GraphProto& graph) {
  Repeated<proto::NodeProto> additions;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "PRelu" || node.input_size() != 2 || node.output_size() != 1) continue;
    const auto data = ranks.find(node.input(0));
    const auto slope = ranks.find(node.input(1));
    if (data == ranks.end() || slope == ranks.end()) {
      return Unsupported("{}: the ranks of its inputs are unknown", Describe(node));
    }
    if (slope->second != 1 || data->second <= 2) continue;

    proto::NodeProto& unsqueeze = *additions.Add();
    unsqueeze.set_op_type("Unsqueeze");
    unsqueeze.add_input(node.input(1));
    unsqueeze.add_output(node.output(0) + "/slope_by_channel");
    proto::AttributeProto& axes = *unsqueeze.add_attribute();
    axes.set_name("axes");
    axes.set_type(proto::AttributeProto::INTS);
    for (int axis = 1; axis < data->second - 1; ++axis) axes.add_ints(axis);
    node.set_input(1, unsqueeze.output(0));
  }
  graph.mutable_node()->MergeFrom(additions);
  return Ok();
}

Status Convert(proto::ModelProto& model) {
  RegisterSchemas();
  proto::shape_inference::InferShapes(model);
  const std::map<std::string, int> ranks = KnownRanks(model.graph());
  model = proto::version_conversion::ConvertVersion(model, kOldestOpset);
  return AlignSlopesWithChannels(ranks, *model.mutable_graph());
}

}  // namespace

Status UpgradeOldOpset(proto::ModelProto& model) {
  // Imports came with IR version 3.
  if (model.opset_import().empty() && model.ir_version() < 3) model.add_opset_import()->set_version(1);
  const Opsets opsets = ReadOpsets(model.opset_import());
  const auto standard = opsets.find("");
  if (standard == opsets.end() || standard->second >= kOldestOpset) return Ok();
  const auto is_standard = [](const proto::NodeProto& node) { return DomainName(node.domain()).empty(); };
  if (std::ranges::none_of(model.graph().node(), is_standard)) return Ok();

  const Status status = Guarded([&] { return Convert(model); });
  if (status.ok()) return Ok();
  return Unsupported("cannot convert opset {} to {}; export the model with a newer one: {}", standard->second,
                     kOldestOpset, status.message());
}

}  // namespace upflow::onnx
