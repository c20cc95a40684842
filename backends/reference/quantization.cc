#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/rounding.h"
#include "graph/ops/axes.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/ops/quantized/linear.h"

namespace upflow::reference {
namespace {

struct Parameters {
  double scale;
  double zero_point;
};

// Calls visit(index, parameters) for each element of input 0.
template <class Visit>
Status ForEachQuantized(const Call& call, const ops::LinearConversion& conversion, const Visit& visit) {
  using Granularity = ops::Quantization::Granularity;
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const ops::Quantization op, conversion.Resolve(data.rank(), call.input(1).dims()));
  const Doubles scales = ToDoubles(call.input(1));
  const Doubles zero_points = call.has_input(2) ? ToDoubles(call.input(2)) : Doubles(scales.size());
  const auto [outer_count, extent, inner_count] =
      op.granularity == Granularity::kTensor ? ops::AxisSplit{1, 1, data.count()} : ops::SplitAt(data.dims(), op.axis);
  int64_t index = 0;
  for (int64_t outer = 0; outer < outer_count; ++outer) {
    for (int64_t along = 0; along < extent; ++along) {
      for (int64_t inner = 0; inner < inner_count; ++inner) {
        const int64_t at = op.granularity == Granularity::kBlock
                               ? (outer * call.input(1).dims()[op.axis] + along / op.block_size) * inner_count + inner
                               : along;
        visit(index++, Parameters{scales[at], zero_points[at]});
      }
    }
  }
  return Ok();
}

// An integer is rounded before its zero point is added, which decides ties.
void StoreQuantized(const Tensor& out, int64_t index, double quotient, double zero_point, bool saturate = true) {
  const double value = (IsInteger(out.dtype()) ? std::nearbyint(quotient) : quotient) + zero_point;
  StoreDouble(out.dtype(), out.mutable_data(), index, RoundAndSaturate(out.dtype(), value), saturate);
}

Status QuantizeLinear(Call& call) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::QuantizeLinear>(call.node()));
  const DType precision = op.PrecisionFor(call.input(1).dtype());
  return ForEachQuantized(call, op, [&](int64_t index, Parameters its) {
    const double quotient = RoundTo(precision, call.input(0).DoubleAt(index)) / RoundTo(precision, its.scale);
    StoreQuantized(call.output(0), index, RoundTo(precision, quotient), its.zero_point, op.saturate);
  });
}

Status DequantizeLinear(Call& call) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::DequantizeLinear>(call.node()));
  const Tensor& out = call.output(0);
  return ForEachQuantized(call, op, [&](int64_t index, Parameters its) {
    StoreDouble(out.dtype(), out.mutable_data(), index, (call.input(0).DoubleAt(index) - its.zero_point) * its.scale);
  });
}

Status DynamicQuantizeLinear(Call& call) {
  const std::span values(call.input(0).data<float>(), call.input(0).count());
  float lowest = 0;
  float highest = 0;
  for (const float value : values) {
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  const float scale = highest == lowest ? 1 : (highest - lowest) / UINT8_MAX;
  const double zero_point = RoundAndSaturate(DType::kUint8, -lowest / scale);
  for (size_t index = 0; index < values.size() && call.has_output(0); ++index) {
    StoreQuantized(call.output(0), index, values[index] / scale, zero_point);
  }
  call.StoreOutput(1, Doubles{scale});
  call.StoreOutput(2, Doubles{zero_point});
  return Ok();
}

// A scale or zero point for each element of `dims`. A list of them runs along the axis that has `axes_after`.
Doubles Spread(const Tensor& parameter, ExtentsView dims, size_t axes_after) {
  if (parameter.count() == 1) return Doubles(CountOf(dims), parameter.DoubleAt(0));
  Extents view = parameter.dims();
  if (view.size() == 1) view.resize(1 + axes_after, 1);
  return ToDoubles(parameter.Reshaped(view), dims);
}

Doubles Centred(const Call& call, size_t operand, size_t zero_point, size_t axes_after) {
  Doubles values = ToDoubles(call.input(operand));
  if (call.has_input(zero_point)) {
    AddScaled(-1, Spread(call.input(zero_point), call.input(operand).dims(), axes_after).data(), values.data(),
              values.size());
  }
  return values;
}

// Scales the sums of a QLinear operator, in the precision of its scales, and stores them.
void Requantize(const Call& call, const Doubles& sums, const Doubles& left_scales, const Doubles& right_scales) {
  const DType precision = call.input(6).dtype();
  for (size_t index = 0; index < sums.size(); ++index) {
    const double product = RoundTo(precision, left_scales[index] * right_scales[index]);
    const double factor = RoundTo(precision, product / call.input(6).DoubleAt(0));
    StoreQuantized(call.output(0), index, static_cast<float>(sums[index] * factor), call.input(7).DoubleAt(0));
  }
}

Status MatMulInteger(Call& call) {
  const auto geometry = ops::MatMulGeometry::Of(call.input(0).dims(), call.input(1).dims());
  call.StoreOutput(0, MultiplyMatrices(geometry, Centred(call, 0, 2, 1), Centred(call, 1, 3, 0)));
  return Ok();
}

Status QLinearMatMul(Call& call) {
  const auto geometry = ops::MatMulGeometry::Of(call.input(0).dims(), call.input(3).dims());
  Extents dims = geometry.batch;
  dims.insert(dims.end(), {geometry.m, geometry.n});
  Requantize(call, MultiplyMatrices(geometry, Centred(call, 0, 2, 1), Centred(call, 3, 5, 0)),
             Spread(call.input(1), dims, 1), Spread(call.input(4), dims, 0));
  return Ok();
}

Result<Doubles> ConvolveCentred(const Call& call, size_t weights, size_t weights_zero_point) {
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const ops::Conv op, ops::As<ops::Conv>(call.node()).For(call.input(weights).dims()));
  return Convolve(op, Centred(call, 0, 2, 0), data.dims(), Centred(call, weights, weights_zero_point, data.rank() - 1),
                  call.output(0).dims());
}

Status ConvInteger(Call& call) {
  UF_ASSIGN_OR_RETURN(const Doubles sums, ConvolveCentred(call, 1, 3));
  call.StoreOutput(0, sums);
  return Ok();
}

Status QLinearConv(Call& call) {
  UF_ASSIGN_OR_RETURN(Doubles sums, ConvolveCentred(call, 3, 5));
  const Extents& dims = call.output(0).dims();
  const auto per_channel = [&](size_t input) { return Spread(call.input(input), dims, dims.size() - 2); };
  if (call.has_input(8)) AddScaled(1, per_channel(8).data(), sums.data(), sums.size());
  Requantize(call, sums, per_channel(1), per_channel(4));
  return Ok();
}

Status BlockQuantizedMatMul(Call& call) {
  using enum ops::BlockQuantizedMatMul::Input;
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::BlockQuantizedMatMul>(call.node()));
  Doubles weights(op.depth * op.columns);
  for (int64_t column = 0; column < op.columns; ++column) {
    for (int64_t k = 0; k < op.depth; ++k) {
      const int64_t block = column * op.blocks() + k / op.block_size;
      const int64_t bit = (block * op.block_size + k % op.block_size) * op.bits;
      const int field = call.input(kWeights).data<uint8_t>()[bit / 8] >> bit % 8 & ((1 << op.bits) - 1);
      const double zero_point =
          call.has_input(kZeroPoints) ? call.input(kZeroPoints).DoubleAt(block) : op.default_zero_point();
      weights[k * op.columns + column] = (field - zero_point) * call.input(kScales).DoubleAt(block);
    }
  }
  const auto geometry = ops::MatMulGeometry::Of(call.input(kData).dims(), Extents{op.depth, op.columns});
  call.StoreOutput(0, MultiplyMatrices(geometry, ToDoubles(call.input(kData)), weights));
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"QuantizeLinear", QuantizeLinear},
    {"DequantizeLinear", DequantizeLinear},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear},
    {"MatMulInteger", MatMulInteger},
    {"QLinearMatMul", QLinearMatMul},
    {"ConvInteger", ConvInteger},
    {"QLinearConv", QLinearConv},
    {ops::BlockQuantizedMatMul::kName, BlockQuantizedMatMul, kUpflowDomain},
};

}  // namespace

std::span<const KernelDef> QuantizationKernels() { return kKernels; }

}  // namespace upflow::reference
