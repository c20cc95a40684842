#include "backends/cpu/compiler/tuned/epilogue_writer.h"

#include <bit>
#include <cmath>
#include <vector>

#include "backends/cpu/compiler/byte_vectors.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

EpilogueWriter::EpilogueWriter(Builder& b, size_t offset, Activation activation, int most_vectors)
    : b_(b),
      activation_(activation),
      lanes_(b.target().float_lanes()),
      zeros_(b.StackArray(Scalar::kF32, most_vectors * lanes_)),
      origin_{.result = b.PointerArgument(offset + offsetof(EpilogueArguments, result), Scalar::kF32),
              .bias = b.PointerArgument(offset + offsetof(EpilogueArguments, bias), Scalar::kF32),
              .addend = b.PointerArgument(offset + offsetof(EpilogueArguments, addend), Scalar::kF32)},
      result_stride_(b.Argument(offset + offsetof(EpilogueArguments, result_stride))),
      addend_stride_(
          Select(origin_.addend.IsNull(), 0, b.Argument(offset + offsetof(EpilogueArguments, addend_stride)))),
      scale_(b.Argument(offset + offsetof(EpilogueArguments, scale), Scalar::kF32)),
      alpha_(b.Argument(offset + offsetof(EpilogueArguments, alpha), Scalar::kF32)),
      beta_(b.Argument(offset + offsetof(EpilogueArguments, beta), Scalar::kF32)) {
  for (int i = 0; i < most_vectors; ++i) (zeros_ + i * lanes_).Store(b.Constant({Scalar::kF32, lanes_}, -0.0));
}

EpilogueWriter::Columns EpilogueWriter::From(const Value& column) const {
  return {.result = origin_.result + column,
          .bias = Select(origin_.bias.IsNull(), zeros_, origin_.bias + column),
          .addend = Select(origin_.addend.IsNull(), zeros_, origin_.addend + column)};
}

EpilogueWriter::Columns EpilogueWriter::Down(const Columns& columns, const Value& rows) const {
  return {columns.result + rows * result_stride_, columns.bias, columns.addend + rows * addend_stride_};
}

Value EpilogueWriter::LoadBias(const Columns& columns, const Value& offset, const Value& mask) const {
  return (columns.bias + offset).Load(lanes_, mask);
}

void EpilogueWriter::Store(const Value& sum, const Value& bias, const Columns& columns, const Value& row,
                           const Value& offset, const Value& mask) const {
  const Columns at = Down(columns, row);
  const Value addend = (at.addend + offset).Load(lanes_, mask);
  (at.result + offset).Store(Activate(MulAdd(sum, scale_, bias) + addend), mask);
}

void EpilogueWriter::WithNeededSteps(const std::function<void(Steps)>& body) const {
  const auto without_addend = [&] {
    b_.If((alpha_ == -INFINITY) & (beta_ == INFINITY), [&] { body(Steps::kScale); },
          [&] { body(Steps::kScaleAndClamp); });
  };
  b_.If(origin_.addend.IsNull(), without_addend, [&] { body(Steps::kAll); });
}

void EpilogueWriter::StoreAfter(Steps steps, const Value& sum, const Value& bias, const Columns& row,
                                const Value& offset) const {
  if (steps == Steps::kAll) return Store(sum, bias, row, 0, offset);
  const Value scaled = MulAdd(sum, scale_, bias);
  (row.result + offset).Store(steps == Steps::kScale ? scaled : Min(Max(scaled, alpha_), beta_));
}

Value EpilogueWriter::StoreTogether(std::span<const Value> sums, const Value& bias, std::span<const Columns> places,
                                    const Value& mask) const {
  const int width = bias.lanes();
  std::vector<Value> inputs(sums.size());
  for (size_t i = 0; i < sums.size(); ++i)
    inputs[i] = MulAdd(sums[i], scale_, bias) + places[i].addend.Load(width, mask);
  inputs.resize(std::bit_ceil(inputs.size()), Value(inputs.back()));
  const Value results = Activate(Concat(inputs));
  for (size_t i = sums.size(); i-- > 0;) places[i].result.Store(Slice(results, i * width, width), mask);
  return results;
}

void EpilogueWriter::StoreRow(const Pointer& sums, const Value& begin, const Value& end) const {
  b_.For(begin, end, lanes_, [&](const Value& column) {
    const Value mask = b_.FirstLanes(end - column, lanes_);
    const Columns operands = From(column);
    Store((sums + (column - begin)).Load(lanes_), LoadBias(operands, 0, mask), operands, 0, 0, mask);
  });
}

void EpilogueWriter::Prefetch(const Columns& columns, const Value& row, const Value& offset) const {
  const Columns at = Down(columns, row);
  (at.addend + offset).Prefetch();
  (at.result + offset).Prefetch();
}

Value Activate(const Value& x, Activation activation, const Value& alpha, const Value& beta) {
  const auto hard_sigmoid = [&] { return Min(Max(MulAdd(x, alpha, beta), 0), 1); };
  switch (activation) {
    case Activation::kClamp:
      return Min(Max(x, alpha), beta);
    case Activation::kLeakyRelu:
      return Select(x < 0, x * alpha, x);
    case Activation::kHardSigmoid:
      return hard_sigmoid();
    case Activation::kHardSwish:
      return x * hard_sigmoid();
    case Activation::kSigmoid:
      return Sigmoid(x);
    case Activation::kSilu:
      return Silu(x);
    case Activation::kTanh:
      return Tanh(x);
    case Activation::kGelu:
      return Gelu(x);
    case Activation::kGeluTanh:
      return GeluTanh(x);
    case Activation::kSwish:
      return x * Sigmoid(x * alpha);
  }
  return x;
}

}  // namespace upflow::cpu
