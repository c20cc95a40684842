#pragma once

// What the runtime knows about an operator. Its kernels are the backends' business.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow {
namespace ops {
class AttributeReader;
class Builder;
}  // namespace ops

// One input as a shape rule sees it.
struct Operand {
  const Type* type = nullptr;     // Null if an optional input is absent.
  const Tensor* value = nullptr;  // Set for constants, and at run time for the op's `value_inputs`.
};

// A shape rule runs at load, on symbolic shapes, and again for each new set of real shapes. So it is also what
// validates a node: no kernel sees attributes, types or extents that it let through wrongly. With static shapes and all
// `value_inputs` at hand, its results are static unless the op is kDataDependent.
struct InferContext {
  const Node& node;
  std::span<const Operand> operands;
  // An extent that is not known yet.
  std::function<Dim()> new_symbol;
  // Optional. Told of two unequal Dims that must be equal for the node to run.
  std::function<void(const Dim&, const Dim&)> on_equal;

  size_t input_count() const { return operands.size(); }
  size_t output_count() const { return node.outputs.size(); }
  bool has_input(size_t index) const { return index < operands.size() && operands[index].type != nullptr; }
  const Type& input(size_t index) const { return *operands[index].type; }
  const Tensor* value(size_t index) const { return has_input(index) ? operands[index].value : nullptr; }

  // The elements of an integer input, from its value or from shape arithmetic; nothing if they are not known yet.
  std::optional<std::vector<Dim>> Contents(size_t index) const;
  // The same, if they are all static.
  std::optional<std::vector<int64_t>> StaticContents(size_t index) const;
  // The better known of two extents that must be equal. Fails with "<what>: 3 and 4 differ" if they cannot be.
  Result<Dim> Unify(const Dim& a, const Dim& b, std::string_view what) const;
};

// One Type for each of the node's outputs; more are ignored.
using ShapeRule = Result<std::vector<Type>> (*)(const InferContext& context);

// A node with static shapes, whose cost is asked for.
struct Work {
  const Node& node;
  std::span<const ExtentsView> inputs;
  ExtentsView output;  // The first.

  static double Count(ExtentsView dims);
  double results() const { return Count(output); }
};

// An output that is an input with some elements replaced, so that it may take over the input's memory.
struct Update {
  int output;
  int input;
};

enum OpTrait : uint8_t {
  kView = 1,           // Output 0 is input 0 with other extents.
  kDataDependent = 2,  // Only running it tells the extents of its outputs; their ranks are known.
  kRandom = 4,         // Never folded or merged.
  kStructural = 8,     // Control flow, sequences and optionals: the scheduler runs it, not a backend.
  kPicks = 16,         // Of input 0 it reads only the elements that become output 0.
};

template <class... Index>
constexpr uint32_t Inputs(Index... index) {
  return ((1U << index) | ...);
}

inline constexpr int kVariadic = 1 << 30;

struct OpDef {
  std::string_view name;
  std::string_view domain = "";  // NOLINT(readability-redundant-string-init)
  int since_opset = 1;           // The first that has it. The loader upgrades older forms to the newest.
  int min_inputs = 1;            // These must be present.
  int max_inputs = 1;
  int max_outputs = 1;
  uint8_t traits = 0;
  // Inputs whose elements the rule reads, such as Reshape's shape.
  uint32_t value_inputs = 0;
  // Those of `value_inputs` that decide a kernel's structure, such as ReduceSum's axes. Backends only see them as
  // constants: otherwise the build waits for the run, as it does for an unknown rank.
  uint32_t structural_inputs = 0;
  // Inputs may be of unknown rank. The rule gives the element types all the same, and no shape where it cannot.
  ShapeRule infer = nullptr;
  // Asks for each attribute that the operator has. Null if it has none.
  void (*read_attributes)(ops::AttributeReader& reader) = nullptr;
  // Multiplications and additions. Constant folding relies on this not being far too low, and a profile shows it.
  // Null: one for each element of output 0.
  double (*flops)(const Work& work) = nullptr;
  // Writes the node in simpler operators, for a device that declines it. Ranks are known.
  void (*decompose)(ops::Builder& builder) = nullptr;
  std::span<const Update> updates = {};  // NOLINT(readability-redundant-member-init)

  bool Has(OpTrait trait) const { return (traits & trait) != 0; }
  bool ReadsValueOf(size_t input) const { return input < 32 && (value_inputs >> input & 1) != 0; }
  bool IsShapedBy(size_t input) const { return input < 32 && (structural_inputs >> input & 1) != 0; }
};

// Null if the operator is unknown, or newer than `opset`.
const OpDef* FindOp(std::string_view domain, std::string_view name, int opset);
inline const OpDef* FindOp(const Node& node) {
  return node.custom_op != nullptr ? node.custom_op.get() : FindOp(node.domain, node.op, node.opset);
}
std::span<const OpDef* const> AllOps();

// Checks the numbers and kinds of inputs and outputs, then applies the rule. Gives exactly one Type for each output.
// The caller adds the node's name to an error.
Result<std::vector<Type>> Infer(const OpDef& op, const InferContext& context);

// Sets the types of a node's outputs from those of its inputs.
Status InferNode(Graph& graph, const Node& node, const std::function<void(const Dim&, const Dim&)>& on_equal = nullptr);

// Multiplications and additions that a node needs for static shapes.
double EstimateFlops(const Node& node, std::span<const ExtentsView> inputs, ExtentsView output);

}  // namespace upflow
