#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/attributes.h"
#include "graph/shape/type.h"

namespace upflow {

struct ModelInterface;
struct OpDef;

using ValueId = int32_t;
using NodeId = int32_t;
inline constexpr ValueId kNoValue = -1;
inline constexpr NodeId kNoNode = -1;

// Operators that our passes introduce.
inline constexpr std::string_view kUpflowDomain = "upflow";

struct Value {
  std::string name;
  Type type;
  std::optional<Tensor> constant;
};

struct Node {
  std::string name;
  std::string domain;  // "" for ONNX's own.
  std::string op;
  int opset = 0;  // The version of `domain` that gives the node its meaning.
  Attributes attributes;
  std::vector<ValueId> inputs;  // kNoValue where an optional one is absent.
  std::vector<ValueId> outputs;
  std::shared_ptr<const OpDef> custom_op;  // Its definition, if a host or a backend brought that.

  bool Is(std::string_view op_name, std::string_view op_domain = "") const {
    return op == op_name && domain == op_domain;
  }
  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : kNoValue; }
};

std::string ToString(const Node& node);  // node "embed/lookup" (Gather)

// An input or output of a graph. Several outputs may name one value, or an input, or a constant.
struct Port {
  std::string name;
  ValueId value = kNoValue;
  std::optional<Tensor> default_value;  // An initializer that this input overrides; not a constant.
};

// Each value is an input, a constant, or the output of one node; passes may leave unused ones behind.
// A body (of If, Loop or Scan) is closed: what it reads from outside follows its own inputs, and follows the node's own
// inputs in the same order. The node's attribute kCaptureCount says how many those are.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;  // Producers come before consumers.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> symbol_names;  // By SymbolId; "" for an unnamed one. Each graph has its own symbols.
  std::shared_ptr<const ModelInterface> interface;  // Only the main graph of a model has one.

  ValueId AddValue(Value value);
  ValueId AddConstant(std::string name, Tensor tensor);
  Dim NewSymbol(std::string name = "");

  const Type& type(ValueId id) const { return values[id].type; }
  // Null if `id` is kNoValue or not a constant.
  const Tensor* constant(ValueId id) const {
    return id != kNoValue && values[id].constant ? &*values[id].constant : nullptr;
  }
};

inline constexpr std::string_view kCaptureCount = "upflow.captures";

// Who writes and reads each value, as of its construction.
class UseDef {
 public:
  explicit UseDef(const Graph& graph);

  NodeId producer(ValueId value) const { return producers_[value]; }
  // In order; a node that reads a value twice appears twice.
  const std::vector<NodeId>& consumers(ValueId value) const { return consumers_[value]; }
  bool is_output(ValueId value) const { return is_output_[value]; }
  // The node that is all that sees `value`, so that fusing it away is safe; else kNoNode.
  NodeId SoleConsumer(ValueId value) const;

 private:
  std::vector<NodeId> producers_;
  std::vector<std::vector<NodeId>> consumers_;
  std::vector<bool> is_output_;
};

// One line for each node, for logs and tests.
std::string ToString(const Graph& graph);

}  // namespace upflow
