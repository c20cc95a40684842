// CANN's own calls differ from ONNX in their signs, types and zero points, so these are composed.

#include <algorithm>

#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/ops/quantized/linear.h"
#include "graph/ops/quantized/product.h"

namespace upflow::ascend {
namespace {

using ops::Quantization;

Array Real(const Array& x) { return Cast(x, DType::kFloat32); }

// A scale or zero point, shaped to broadcast against `x`.
Array Spread(const Array& parameter, const Quantization& quantization, const Array& x) {
  const auto axis = static_cast<int64_t>(quantization.axis);
  if (!parameter) return parameter;
  if (quantization.granularity == Quantization::Granularity::kTensor) return Reshape(parameter, {});
  if (quantization.granularity == Quantization::Granularity::kAxis) return AlongAxis(parameter, axis, x.rank());
  return Slice(RepeatEach(parameter, axis, std::min(quantization.block_size, x.dims[axis])), axis, 0, x.dims[axis]);
}

Array Saturate(const Array& quotient, const Array& zero_point, DType dtype) {
  const Array rounded = Round(quotient);
  return Clamp(zero_point ? rounded + Cast(zero_point, rounded.dtype) : rounded, Lowest(dtype), Highest(dtype));
}

Array Centered(const Array& x, const Array& zero_point) { return zero_point ? Real(x) - Real(zero_point) : Real(x); }

Result<Array> QuantizeLinear(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto conversion, ops::Parse<ops::QuantizeLinear>(op.node()));
  UF_ASSIGN_OR_RETURN(const Quantization quantization, conversion.Resolve(op[0].rank(), op[1].dims));
  const DType precision = conversion.PrecisionFor(op[1].dtype);
  const Array quotient = Cast(op[0], precision) / Cast(Spread(op[1], quantization, op[0]), precision);
  return Saturate(Widened(quotient), Spread(op[2], quantization, op[0]), op.dtype());
}

Result<Array> DequantizeLinear(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto conversion, ops::Parse<ops::DequantizeLinear>(op.node()));
  UF_ASSIGN_OR_RETURN(const Quantization quantization, conversion.Resolve(op[0].rank(), op[1].dims));
  return Centered(op[0], Spread(op[2], quantization, op[0])) * Real(Spread(op[1], quantization, op[0]));
}

Result<Array> DynamicQuantizeLinear(const Op& op) {
  const Array x = Flatten(op[0]);
  const Array zero = Like(x, 0);
  const Array low = Minimum(Reduce(Reduction::kMin, x, {0}), zero);
  const Array range = Maximum(Reduce(Reduction::kMax, x, {0}), zero) - low;
  const Array scale = Where(Equal(range, zero), Like(x, 1), range / Like(x, 255));
  const Array zero_point = Saturate(-low / scale, {}, DType::kUint8);
  op.Set(1, scale);
  op.Set(2, zero_point);
  return Saturate(x / scale, zero_point, DType::kUint8);
}

// A vector of parameters for the left operand has one for each row.
Array PerRow(const Array& parameter) {
  return parameter && parameter.rank() == 1 ? AlongAxis(parameter, 0, 2) : parameter;
}

// The matrix unit takes no unsigned bytes, but float32 sums their products exactly if there are few enough.
Result<Array> IntegerProduct(const Array& a, const Array& a_zero, const Array& b, const Array& b_zero) {
  constexpr int64_t kExactDepth = (1 << 24) / (255 * 255) / 16 * 16;
  const Chip& chip = a.builder->chip();
  if (a.builder->precision() == Precision::kFp16 || !chip.has_float32_cube) {
    return Unsupported("an exact integer product needs the matrix unit to work in float32, which {} rules out",
                       chip.has_float32_cube ? "precision=fp16" : "the " + chip.name);
  }
  const Array left = Centered(AsLeftMatrix(a), PerRow(a_zero));
  const Array right = Centered(AsRightMatrix(b), b_zero);
  const int64_t depth = left.dims.back();
  Array sum;
  for (int64_t start = 0; start < std::max<int64_t>(depth, 1); start += kExactDepth) {
    const int64_t count = std::min(kExactDepth, depth - start);
    const Array part = MatMul(Slice(left, left.rank() - 1, start, count), Slice(right, right.rank() - 2, start, count));
    sum = sum ? sum + Cast(part, DType::kInt32) : Cast(part, DType::kInt32);
  }
  return sum;
}

Result<Array> MatMulInteger(const Op& op) { return IntegerProduct(op[0], op[2], op[1], op[3]); }

Result<Array> QLinearMatMul(const Op& op) {
  UF_ASSIGN_OR_RETURN(const Array product, IntegerProduct(op[0], op[2], op[3], op[5]));
  const Array scale = Real(PerRow(op[1])) * Real(op[4]) / Real(PerRow(op[6]));
  return Saturate(Real(product) * scale, PerRow(op[7]), op.dtype());
}

Result<Array> QuantizedMatMul(const Op& op) {
  using enum ops::QuantizedProduct::Input;
  UF_ASSIGN_OR_RETURN(const auto matmul, ops::Parse<ops::QuantizedMatMul>(op.node()));
  if (!matmul.exact_sums) return Unsupported("the matrix unit is faster on the real numbers");
  if (op[kA].rank() < 2 || op[kB].rank() < 2) return Unsupported("the scales line up only with a product of matrices");
  UF_ASSIGN_OR_RETURN(const Array product, IntegerProduct(op[kA], op[kAZero], op[kB], op[kBZero]));
  const bool biases_sums = op[kBias] && op[kBias].dtype == DType::kInt32;
  const Array sums = Real(biases_sums ? product + op[kBias] : product);
  const auto in_steps = [&](const Array& x) { return op[kResultScale] ? x / op[kResultScale] : x; };
  Array y = sums * in_steps(Real(op[kAScale]) * Real(op[kBScale]));
  if (op[kBias] && !biases_sums) y = y + in_steps(Real(op[kBias]));
  return op[kResultScale] ? Saturate(y, op[kResultZero], op.dtype()) : y;
}

// The fields of each byte, from the low bits up, along a new last axis. No prebuilt call shifts bits.
Array FieldsOf(const Array& bytes, int64_t bits) {
  const double radix = 1 << bits;
  Extents dims = bytes.dims;
  dims.push_back(1);
  std::vector<Array> fields = {Reshape(Real(bytes), dims)};
  for (int64_t taken = bits; taken < 8; taken += bits) {
    const Array higher = Round((fields.back() + (1 - radix) / 2) * (1 / radix));
    fields.back() = fields.back() - higher * radix;
    fields.push_back(higher);
  }
  return Concat(fields, bytes.rank());
}

Result<Array> BlockQuantizedMatMul(const Op& op) {
  using enum ops::BlockQuantizedMatMul::Input;
  UF_ASSIGN_OR_RETURN(const auto matmul, ops::Parse<ops::BlockQuantizedMatMul>(op.node()));
  const int64_t blocks = matmul.columns * matmul.blocks();
  const auto per_block = [&](const Array& parameter) { return Reshape(Real(parameter), {blocks, 1}); };
  const Array fields = Reshape(FieldsOf(op[kWeights], matmul.bits), {blocks, matmul.block_size});
  const Array zero_points = op[kZeroPoints] ? per_block(op[kZeroPoints]) : Like(fields, matmul.default_zero_point());
  const Array padded = Reshape(Cast((fields - zero_points) * per_block(op[kScales]), op.dtype()),
                               {matmul.columns, matmul.blocks() * matmul.block_size});
  return MatMul(AsLeftMatrix(op[kData]), Slice(padded, 1, 0, matmul.depth), {.transpose_b = true});
}

constexpr Operator kOperators[] = {
    {"QuantizeLinear", QuantizeLinear},
    {"DequantizeLinear", DequantizeLinear},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear},
    {"MatMulInteger", MatMulInteger},
    {"QLinearMatMul", QLinearMatMul},
    {.name = ops::QuantizedMatMul::kName, .lower = QuantizedMatMul, .domain = kUpflowDomain},
    {.name = ops::BlockQuantizedMatMul::kName, .lower = BlockQuantizedMatMul, .domain = kUpflowDomain},
};

}  // namespace

std::span<const Operator> QuantizationOperators() { return kOperators; }

}  // namespace upflow::ascend
