#include "backends/ascend/primitives/quantization.h"

#include <algorithm>

#include "backends/ascend/operators/operator.h"
#include "backends/ascend/operators/quantized_products.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/ops/quantized/gather.h"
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

// Absent if the host knows it to be zero.
Array ZeroPoint(const Op& op) {
  const Tensor* known = op.known(2);
  return known != nullptr && std::ranges::count(known->ToInts(), 0) == known->count() ? Array{} : op[2];
}

Result<Array> QuantizeLinear(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto conversion, ops::Parse<ops::QuantizeLinear>(op.node()));
  UF_ASSIGN_OR_RETURN(const Quantization quantization, conversion.Resolve(op[0].rank(), op[1].dims));
  const DType precision = conversion.PrecisionFor(op[1].dtype);
  const Array x = Cast(op[0], precision);
  const Array scale = Cast(Spread(op[1], quantization, x), precision);
  const Array zero_point = Spread(ZeroPoint(op), quantization, x);
  if (precision == DType::kFloat32) return Quantize(x, scale, zero_point, op.dtype());
  return Quantize(Widened(x / scale), {}, zero_point, op.dtype());
}

Result<Array> DequantizeLinear(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto conversion, ops::Parse<ops::DequantizeLinear>(op.node()));
  UF_ASSIGN_OR_RETURN(const Quantization quantization, conversion.Resolve(op[0].rank(), op[1].dims));
  Array x = Real(op[0]);
  if (const Tensor* known = op.known(2); known != nullptr && known->count() == 1) {
    x = x + -known->DoubleAt(0);
  } else if (const Array zero_point = ZeroPoint(op)) {
    x = x - Real(Spread(zero_point, quantization, x));
  }
  return x * Real(Spread(op[1], quantization, x));
}

Result<Array> DynamicQuantizeLinear(const Op& op) {
  const Array x = Flatten(op[0]);
  const Array zero = Like(x, 0);
  const Array low = Minimum(Reduce(Reduction::kMin, x, {0}), zero);
  const Array range = Maximum(Reduce(Reduction::kMax, x, {0}), zero) - low;
  const Array scale = Where(Equal(range, zero), Like(x, 1), range / Like(x, 255));
  const Array zero_point = Quantize(-low, scale, {}, DType::kUint8);
  op.Set(1, scale);
  op.Set(2, zero_point);
  return Quantize(x, scale, zero_point, DType::kUint8);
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

// Only rows of a table that is quantised in blocks along them; the decomposition does as well for the rest.
Result<Array> QuantizedGather(const Op& op) {
  using enum ops::QuantizedGather::Input;
  UF_ASSIGN_OR_RETURN(const auto gather, ops::Parse<ops::QuantizedGather>(op.node()));
  const bool picks_rows = op[kTable].rank() == 2 && gather.axis % 2 == 0 && gather.block_axis % 2 != 0;
  if (gather.block_size == 0 || !picks_rows) return Unsupported("its pieces do as well");
  const int64_t extent = op[kTable].dims[0];
  const bool zeroes = gather.zero_outside && extent > 0;
  const Array given = Flatten(Cast(op[kPositions], DType::kInt64));
  const Array nearest = zeroes ? Clamp(given, -extent, extent - 1) : Array{};
  const Array indices = zeroes ? Remainder(nearest, Like(nearest, extent)) : CheckedIndices(given, extent);
  const auto numbers = [&](size_t input) {
    const Array rows = Take(op[input], 0, indices);
    if (gather.bits == 0 || gather.bits == 8) return Real(rows);
    return Reshape(FieldsOf(rows, gather.bits), {rows.dims[0], rows.dims[1] * 8 / gather.bits});
  };
  Array x = numbers(kTable);
  const int64_t width = x.dims[1];
  const int64_t blocks = op[kScales].dims[1];
  const int64_t block_size = std::min(gather.block_size, width);
  x = Reshape(Pad(x, {0, 0}, {0, blocks * block_size - width}, 0), {x.dims[0], blocks, block_size});
  const auto per_block = [&](const Array& rows) { return Reshape(Slice(rows, 1, 0, blocks), {x.dims[0], blocks, 1}); };
  if (op[kZeroPoints]) {
    x = x - per_block(numbers(kZeroPoints));
  } else if (gather.bits > 0) {
    x = x + -(1 << (gather.bits - 1));
  }
  x = x * per_block(Real(Take(op[kScales], 0, indices)));
  if (zeroes) x = Where(AlongAxis(Equal(given, nearest), 0, 3), x, Like(x, 0));
  return Slice(Reshape(x, {x.dims[0], blocks * block_size}), 1, 0, width);
}

constexpr uint32_t kZeroPoints = Inputs(2, 3);
constexpr uint32_t kParameters = Inputs(1, 2, 4, 5, 6, 7);

constexpr Operator kOperators[] = {
    {.name = "QuantizeLinear", .lower = QuantizeLinear, .peeked_inputs = Inputs(2)},
    {.name = "DequantizeLinear", .lower = DequantizeLinear, .peeked_inputs = Inputs(2)},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear},
    {.name = "MatMulInteger", .lower = ByteProduct, .peeked_inputs = kZeroPoints},
    {.name = "ConvInteger", .lower = ByteProduct, .peeked_inputs = kZeroPoints},
    {.name = "QLinearMatMul", .lower = ByteProduct, .peeked_inputs = kParameters},
    {.name = "QLinearConv", .lower = ByteProduct, .peeked_inputs = kParameters},
    {.name = ops::QuantizedMatMul::kName, .lower = ByteProduct, .peeked_inputs = kParameters, .domain = kUpflowDomain},
    {.name = ops::QuantizedConv::kName, .lower = ByteProduct, .peeked_inputs = kParameters, .domain = kUpflowDomain},
    {.name = ops::BlockQuantizedMatMul::kName,
     .lower = BlockQuantizedMatMul,
     .domain = kUpflowDomain,
     .folded_inputs = Inputs(ops::BlockQuantizedMatMul::kWeights)},
    {.name = ops::QuantizedGather::kName, .lower = QuantizedGather, .domain = kUpflowDomain, .takes_nibbles = true},
};

}  // namespace

std::span<const Operator> QuantizationOperators() { return kOperators; }

}  // namespace upflow::ascend
