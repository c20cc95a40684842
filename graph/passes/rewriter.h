#pragma once

#include <deque>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/passes/folding.h"
#include "graph/passes/keys.h"

namespace upflow::passes {

class Rewriter;

// Looks back from a node through its producers, and gives another value that equals its first output, or kNoValue.
// It only sees nodes whose other outputs are unused and whose result has a known rank.
//
// A rule can add nodes and constants, but change none. So it cannot corrupt a shared weight or lose an intermediate
// that someone else reads: what is no longer needed simply dies. A value of another type or shape is turned down.
struct Rule {
  std::string_view op;
  ValueId (*apply)(Rewriter& graph, const Node& node);
};

// Two extents that a node needs to be equal.
struct Equation {
  Dim left;
  Dim right;
};

// Rebuilds a graph in one pass over its nodes. Each node is inferred, and then replaced by the first of these that
// exists: its shape arithmetic, its folded value, an earlier node that is the same, the result of a rule.
class Rewriter {
 public:
  struct Options {
    // Leaves large transposed weights to the rule that can do without the copy.
    bool defer_weight_transposes = false;
    // Operators that no rule may emit.
    std::span<const OpDef* const> declined;
  };
  struct Outcome {
    bool changed = false;
    std::vector<Equation> equations;
  };
  // After a failure the graph is of no use.
  static Result<Outcome> Sweep(Graph& graph, Folder& folder, std::span<const Rule> rules, Options options);

  // For rules. Results are copies, or else stay valid while the rule adds to the graph.

  DType dtype(ValueId value) const { return graph_.type(value).dtype; }
  std::optional<Shape> shape(ValueId value) const { return graph_.type(value).shape; }
  int rank(ValueId value) const;  // -1 if unknown.
  std::optional<Tensor> Constant(ValueId value) const;
  // The number in a constant that has one element.
  std::optional<double> Scalar(ValueId value) const;
  // The node whose first output `value` is, if there is one; or only if it is ONNX's `op`.
  const Node* Producer(ValueId value) const;
  const Node* Producer(ValueId value, std::string_view op) const;
  // The node that has `value` as any of its outputs, if there is one.
  const Node* Writer(ValueId value) const { return value == kNoValue ? nullptr : states_[value].writer; }
  // Reads by nodes and by the graph's outputs. Nodes that died in this sweep may still be counted.
  int uses(ValueId value) const { return states_[value].uses; }

  ValueId AddConstant(Tensor tensor);
  // Adds a node with one output, simplified in turn. Gives kNoValue if it is invalid or an input is kNoValue. Unless it
  // has a name and an opset, it gets the name of the node that is being replaced and a recent opset.
  // `absent_inputs` is how many of them are kNoValue on purpose.
  ValueId Emit(Node node, int absent_inputs = 0);
  ValueId Emit(std::string_view op, std::initializer_list<ValueId> inputs, Attributes attributes = {});
  // These two give kNoValue if no earlier value has the symbols in `shape`.
  ValueId EmitExpand(ValueId data, const Shape& shape);
  ValueId EmitReshape(ValueId data, const Shape& shape);
  ValueId EmitTranspose(ValueId data, std::vector<int64_t> perm);

 private:
  struct ValueState {
    int uses = 0;
    ValueId replacement = kNoValue;
    const Node* writer = nullptr;
  };
  struct SymbolSource {
    ValueId value;
    size_t axis;
  };

  Rewriter(Graph& graph, Folder& folder, std::span<const Rule> rules, Options options);

  Status Process(Node node);
  // The values that stand for an inferred node's outputs.
  std::vector<ValueId> Lower(const Node& node);
  std::optional<std::vector<ValueId>> Fold(const Node& node);
  ValueId ApplyRules(const Node& node);
  std::vector<ValueId> Keep(const Node& node, std::string_view key);
  ValueId EmitContents(const Type& type);
  ValueId EmitShape(const Shape& shape);

  ValueId AddValue(Value value);
  ValueId Resolve(ValueId value) const;
  void Replace(ValueId value, ValueId replacement);
  void CountReads(const Node& node, int change);
  void NoteSymbols(ValueId value);

  Graph& graph_;
  Folder& folder_;
  std::span<const Rule> rules_;
  Options options_;
  Outcome outcome_;
  std::string current_name_;
  int rule_depth_ = 0;
  std::deque<Node> kept_;
  std::vector<ValueState> states_;
  KeyMap<const Node*> nodes_by_key_;
  KeyMap<ValueId> constants_by_key_;
  std::unordered_map<SymbolId, SymbolSource> symbol_sources_;
};

}  // namespace upflow::passes
