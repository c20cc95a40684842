#pragma once

// How ONNX nodes become CANN calls: each operator is a function from the Arrays of its inputs to those of its outputs.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/primitives/types.h"
#include "backends/ascend/program/builder.h"
#include "graph/ir/graph.h"
#include "graph/ops/attribute_reader.h"
#include "graph/ops/op.h"

namespace upflow::ascend {

// A value of a kernel, for one set of shapes.
struct KernelOperand {
  DType dtype = DType::kUndefined;
  Extents dims;
  std::optional<Tensor> known;  // The elements, if the host has them.
  Array array;                  // Absent until it is computed.
};

// One node while it is lowered. Its attributes and shapes have passed the operator's shape rule.
class Op {
 public:
  Op(const Node& node, std::span<KernelOperand> operands, Builder& builder)
      : node_(node), operands_(operands), builder_(builder) {}

  const Node& node() const { return node_; }
  Builder& builder() const { return builder_; }

  // Absent if the node lacks that input, or if it is computed inside a fused kernel.
  Array operator[](size_t input) const;
  std::vector<Array> inputs() const;
  const Tensor* known(size_t input) const;  // Null if only the device has it.

  bool wants(size_t output) const { return node_.output(output) != kNoValue; }
  const Extents& dims(size_t output = 0) const { return operands_[node_.output(output)].dims; }
  DType dtype(size_t output = 0) const { return operands_[node_.output(output)].dtype; }
  // `result` has the elements in order, in any shape and type. Does nothing unless the node wants that output.
  void Set(size_t output, const Array& result) const;

 private:
  const Node& node_;
  std::span<KernelOperand> operands_;
  Builder& builder_;
};

struct Operator {
  std::string_view name;
  // Gives output 0, or an absent Array if it has Set() that too.
  Result<Array> (*lower)(const Op& op);
  // Inputs that it needs on the host, besides those whose elements decide a shape.
  uint32_t host_inputs = 0;
  // Device inputs that it would also like to know, if they are small constants.
  uint32_t peeked_inputs = 0;
  // Of input 0. Needed only where unknown host inputs keep a trial lowering from finding out.
  TypeSet types = kAllTypes;
  std::string_view domain = "";  // NOLINT(readability-redundant-string-init)
  // Inputs that the host reads too, and of which the program takes other contents as updates.
  uint32_t updated_inputs = 0;
  // If one of these is a constant, the node is left to its decomposition, which converts it once and not in each run.
  uint32_t folded_inputs = 0;
  bool takes_nibbles = false;  // Inputs of 4 bits, which lie one in each byte, come to it as bytes.
};

template <Array (*Primitive)(const Array&)>
Result<Array> Unary(const Op& op) {
  return Primitive(op[0]);
}

template <class Attributes>
Attributes AttributesOf(Result<Array> (*lower)(const Attributes& attributes, const Op& op));

// The row of a lowering that takes its operator's struct.
template <auto kLower>
Result<Array> Parsed(const Op& op) {
  return kLower(ops::As<decltype(AttributesOf(kLower))>(op.node()), op);
}

std::span<const Operator> ElementwiseOperators();
std::span<const Operator> ActivationOperators();
std::span<const Operator> MovementOperators();
std::span<const Operator> IndexingOperators();
std::span<const Operator> ReductionOperators();
std::span<const Operator> MatrixOperators();
std::span<const Operator> NormalizationOperators();
std::span<const Operator> WindowOperators();
std::span<const Operator> ResamplingOperators();
std::span<const Operator> QuantizationOperators();
std::span<const Operator> TransformerOperators();
std::span<const Operator> RecurrentOperators();
std::span<const Operator> SignalOperators();
std::span<const Operator> RandomOperators();
std::span<const Operator> DetectionOperators();

// Null if there is no lowering.
const Operator* FindOperator(const Node& node);

// An element of a host tensor, without loss.
Number NumberAt(const Tensor& tensor, int64_t index = 0);

}  // namespace upflow::ascend
