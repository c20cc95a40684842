#pragma once

// Turns the elementwise nodes around quantised values into one Program. Scales and zero points are baked, and folded
// into as few multiply-adds as may be; each quantisation on the way still rounds.

#include <optional>
#include <vector>

#include "backends/cpu/compiler/quantized/program.h"
#include "backends/cpu/generic/quantize.h"
#include "backends/cpu/tuned/fusion.h"

namespace upflow::cpu {

inline Scalar ScalarOfBytes(DType dtype) { return dtype == DType::kInt8 ? Scalar::kI8 : Scalar::kU8; }

// A Program with its coefficients.
struct BoundProgram {
  Program code;
  std::vector<StepArguments> arguments;
  std::vector<ValueId> operands;  // For each step; kNoValue for all but loads.

  // Gives the step's number.
  uint8_t Add(const Step& step, const StepArguments& coefficients = {}, ValueId operand = kNoValue);
};

struct Chain {
  std::vector<NodeId> nodes;
  BoundProgram program;
  std::vector<ValueId> baked;
  ValueId result = kNoValue;
  // A DynamicQuantizeLinear that is the last node. The program then gives its input, and finds the range of that.
  std::optional<Node> dynamic_quantizer;

  // The product `head`, and what follows it as far as it fits. With `grid`, the head quantises its own result, and the
  // sums are in steps of that scale. No operand of the chain is `weights`.
  static Chain AfterProduct(const Scope& scope, NodeId head, size_t channel_axis, const std::optional<Grid>& grid,
                            ValueId weights);
  // The same from an elementwise node. Nothing if even that does not fit.
  static std::optional<Chain> From(const Scope& scope, NodeId first, size_t channel_axis);
  // Takes one part of a concatenation to the grid of the whole. `part` is the input with its integers.
  static BoundProgram Requantization(const Graph& graph, ValueId part, Grid from, DType to, Grid onto);

  // Adds the nodes, and binds the constants, the operands and the result.
  void AddTo(kit::Claim& claim, Layout layout) const;
  bool Loads(Reach reach) const;
};

// Binds a constant as baked, besides any use that it already has. Nothing for kNoValue.
void Bake(kit::Claim& claim, ValueId constant);

}  // namespace upflow::cpu
