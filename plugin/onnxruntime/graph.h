// Reads ONNX Runtime's graphs. Every pointer and name lives as long as the graph, which is one call of the provider.
#pragma once

#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plugin/onnxruntime/added_initializers.h"
#include "plugin/onnxruntime/ort.h"

namespace upflow::ort {

using Nodes = std::vector<const OrtNode*>;
using Values = std::vector<const OrtValueInfo*>;

std::string_view NameOf(const OrtValueInfo* value);
bool IsConstant(const OrtValueInfo* value);
// Null if it is unknown.
const OrtTypeInfo* TypeInfoOf(const OrtValueInfo* value);
// Null unless the value is known to be a tensor.
const OrtTensorTypeAndShapeInfo* TensorInfoOf(const OrtValueInfo* value);

// An unnamed node goes by its first output.
std::string_view NameOf(const OrtNode* node);
std::string_view OpOf(const OrtNode* node);
// These two have null for an absent optional value.
Values InputsOf(const OrtNode* node);
Values OutputsOf(const OrtNode* node);
// By the names of their attributes.
std::map<std::string_view, const OrtGraph*> BodiesOf(const OrtNode* node);
// What the node's bodies read from around it.
Values CapturesOf(const OrtNode* node);
// The inputs that are present, and the captures.
Values ReadsOf(const OrtNode* node);
// The outputs that are present.
Values WritesOf(const OrtNode* node);

// In topological order.
Nodes NodesOf(const OrtGraph* graph);
// Whether the graph belongs to an If, Loop or Scan. ONNX Runtime 1.23 shows that only of one that captures a value.
bool IsBody(const OrtGraph* graph);

// Some nodes of a graph, with the values that would be the inputs, initializers and outputs of a model of them.
struct Fragment {
  const OrtGraph* graph;
  const AddedInitializers* added;
  bool is_in_body;
  Nodes nodes;
  Values inputs, constants, outputs;
};

class Cutter {
 public:
  Cutter(const OrtGraph* graph, const AddedInitializers& added);
  Fragment Cut(const Nodes& nodes) const;

 private:
  const OrtGraph* graph_;
  const AddedInitializers& added_;
  bool is_body_;
  std::unordered_map<std::string_view, int> uses_;  // By nodes, and as outputs of the graph.
};

}  // namespace upflow::ort
