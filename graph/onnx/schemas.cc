#include "graph/onnx/schemas.h"

#include <onnx/defs/operator_sets.h>
#include <onnx/defs/operator_sets_ml.h>
#include <onnx/defs/operator_sets_preview.h>

#include <climits>

#include "graph/ir/graph.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

void RegisterSchemas() {
  // Not std::call_once(), which a forked child would start over; see DelayFork.
  [[maybe_unused]] static const bool kRegistered = [] {
    proto::RegisterOnnxOperatorSetSchema();
    proto::RegisterOnnxMLOperatorSetSchema();
    proto::RegisterOnnxPreviewOperatorSetSchema();
    return true;
  }();
}

int NewestOpset(const char* domain) {
  const auto& ranges = proto::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto range = ranges.find(domain);
  return range == ranges.end() ? INT_MAX : range->second.second;
}

void ConvertIntsToFloats(Node& node) {
  for (const auto& [name, value] : std::vector(node.attributes.entries())) {
    const auto* one = std::get_if<int64_t>(&value);
    const auto* list = std::get_if<std::vector<int64_t>>(&value);
    if (one == nullptr && list == nullptr) continue;
    RegisterSchemas();
    const proto::OpSchema* schema = proto::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
    if (schema == nullptr || !schema->attributes().contains(name)) continue;
    const proto::AttributeProto::AttributeType type = schema->attributes().at(name).type;
    if (one != nullptr && type == proto::AttributeProto::FLOAT) node.attributes.Set(name, static_cast<float>(*one));
    if (list != nullptr && type == proto::AttributeProto::FLOATS) {
      node.attributes.Set(name, std::vector<float>(list->begin(), list->end()));
    }
  }
}

std::vector<SchemaSummary> ListSchemas() {
  RegisterSchemas();
  std::vector<SchemaSummary> all;
  for (const proto::OpSchema& schema : proto::OpSchemaRegistry::get_all_schemas_with_history()) {
    all.push_back({schema.domain(), schema.Name(), schema.since_version(),
                   schema.HasFunction() || schema.HasContextDependentFunction()});
  }
  return all;
}

}  // namespace upflow::onnx
