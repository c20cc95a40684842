#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {

Array Op::operator[](size_t input) const {
  const ValueId value = node_.input(input);
  return value != kNoValue ? operands_[value].array : Array{};
}

std::vector<Array> Op::inputs() const {
  std::vector<Array> arrays(node_.inputs.size());
  for (size_t input = 0; input < arrays.size(); ++input) arrays[input] = (*this)[input];
  return arrays;
}

const Tensor* Op::known(size_t input) const {
  const ValueId value = node_.input(input);
  return value != kNoValue && operands_[value].known ? &*operands_[value].known : nullptr;
}

void Op::Set(size_t output, const Array& result) const {
  if (!wants(output)) return;
  KernelOperand& operand = operands_[node_.output(output)];
  if (result.count() != CountOf(operand.dims)) {
    builder_.Fail(Internal("output {} came out as {}, but is {}", output, FormatExtents(result.dims),
                           FormatExtents(operand.dims)));
    return;
  }
  operand.array = Cast(result, operand.dtype);
}

const Operator* FindOperator(const Node& node) {
  for (const auto family :
       {ElementwiseOperators, ActivationOperators, MovementOperators, IndexingOperators, ReductionOperators,
        MatrixOperators, NormalizationOperators, WindowOperators, ResamplingOperators, RecurrentOperators,
        SignalOperators, RandomOperators, DetectionOperators, QuantizationOperators, TransformerOperators}) {
    for (const Operator& candidate : family()) {
      if (node.Is(candidate.name, candidate.domain)) return &candidate;
    }
  }
  return nullptr;
}

Number NumberAt(const Tensor& tensor, int64_t index) {
  if (IsFloat(tensor.dtype())) return tensor.DoubleAt(index);
  return tensor.IntAt(index);
}

}  // namespace upflow::ascend
