#include "plugin/onnxruntime/graph.h"

#include <unordered_set>

namespace upflow::ort {

std::string_view NameOf(const OrtValueInfo* value) {
  return value != nullptr ? Ask<const char*>(api->GetValueInfoName, value) : "";
}

bool IsConstant(const OrtValueInfo* value) { return Ask<bool>(api->ValueInfo_IsConstantInitializer, value); }

const OrtTypeInfo* TypeInfoOf(const OrtValueInfo* value) {
  const OrtTypeInfo* type = nullptr;
  const Owned<OrtStatus> untyped(api->GetValueInfoTypeInfo(value, &type), api->ReleaseStatus);
  return untyped ? nullptr : type;
}

const OrtTensorTypeAndShapeInfo* TensorInfoOf(const OrtValueInfo* value) {
  const OrtTypeInfo* type = TypeInfoOf(value);
  if (type == nullptr || Ask<ONNXType>(api->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return nullptr;
  return Ask<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type);
}

std::string_view NameOf(const OrtNode* node) {
  const std::string_view name = Ask<const char*>(api->Node_GetName, node);
  if (!name.empty()) return name;
  const Values writes = WritesOf(node);
  return writes.empty() ? name : NameOf(writes[0]);
}

std::string_view OpOf(const OrtNode* node) { return Ask<const char*>(api->Node_GetOperatorType, node); }

Values InputsOf(const OrtNode* node) {
  return List<const OrtValueInfo*>(api->Node_GetNumInputs, api->Node_GetInputs, node);
}

Values OutputsOf(const OrtNode* node) {
  return List<const OrtValueInfo*>(api->Node_GetNumOutputs, api->Node_GetOutputs, node);
}

std::map<std::string_view, const OrtGraph*> BodiesOf(const OrtNode* node) {
  const auto count = Ask<size_t>(api->Node_GetNumSubgraphs, node);
  std::vector<const OrtGraph*> graphs(count);
  std::vector<const char*> names(count);
  if (count != 0) Check(api->Node_GetSubgraphs(node, graphs.data(), count, names.data()));
  std::map<std::string_view, const OrtGraph*> bodies;
  for (size_t index = 0; index < count; ++index) bodies[names[index]] = graphs[index];
  return bodies;
}

Values CapturesOf(const OrtNode* node) {
  return List<const OrtValueInfo*>(api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs, node);
}

Values ReadsOf(const OrtNode* node) {
  Values values = InputsOf(node);
  for (const OrtValueInfo* capture : CapturesOf(node)) values.push_back(capture);
  std::erase(values, nullptr);
  return values;
}

Values WritesOf(const OrtNode* node) {
  Values values = OutputsOf(node);
  std::erase(values, nullptr);
  return values;
}

Nodes NodesOf(const OrtGraph* graph) {
  return List<const OrtNode*>(api->Graph_GetNumNodes, api->Graph_GetNodes, graph);
}

bool IsBody(const OrtGraph* graph) {
  if (Ask<const OrtNode*>(api->Graph_GetParentNode, graph) != nullptr) return true;
  for (const OrtNode* node : NodesOf(graph)) {
    for (const OrtValueInfo* value : ReadsOf(node)) {
      if (Ask<bool>(api->ValueInfo_IsFromOuterScope, value)) return true;
    }
  }
  return false;
}

Cutter::Cutter(const OrtGraph* graph, const AddedInitializers& added)
    : graph_(graph), added_(added), is_body_(IsBody(graph)) {
  for (const OrtNode* node : NodesOf(graph)) {
    for (const OrtValueInfo* value : ReadsOf(node)) ++uses_[NameOf(value)];
  }
  for (const auto* value : List<const OrtValueInfo*>(api->Graph_GetNumOutputs, api->Graph_GetOutputs, graph)) {
    ++uses_[NameOf(value)];
  }
}

Fragment Cutter::Cut(const Nodes& nodes) const {
  Fragment fragment{.graph = graph_, .added = &added_, .is_in_body = is_body_, .nodes = nodes};
  std::unordered_map<std::string_view, int> inner_uses;
  std::unordered_set<std::string_view> known;
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* value : ReadsOf(node)) {
      ++inner_uses[NameOf(value)];
      if (!known.insert(NameOf(value)).second) continue;
      (IsConstant(value) && !added_.Has(NameOf(value)) ? fragment.constants : fragment.inputs).push_back(value);
    }
    for (const OrtValueInfo* value : WritesOf(node)) known.insert(NameOf(value));
  }
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* value : WritesOf(node)) {
      const auto uses = uses_.find(NameOf(value));
      if (uses != uses_.end() && uses->second > inner_uses[uses->first]) fragment.outputs.push_back(value);
    }
  }
  return fragment;
}

}  // namespace upflow::ort
