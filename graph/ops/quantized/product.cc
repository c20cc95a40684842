#include "graph/ops/quantized/product.h"

#include <optional>
#include <utility>
#include <vector>

#include "graph/ops/definition.h"
#include "graph/ops/quantized/integer_product.h"

namespace upflow::ops {
namespace {

using enum QuantizedProduct::Input;

bool IsSingle(const InferContext& context, size_t input) { return StaticCount(context, input) == 1; }

// A scale and a zero point, or a list of each.
Status CheckChannels(const InferContext& context, const Dim& channels) {
  for (const size_t input : {kBScale, kBZero}) {
    if (StaticCount(context, input).value_or(1) != 1) UF_RETURN_IF_ERROR(RequireShape(context, input, {channels}));
  }
  return Ok();
}

Status CheckBroadcast(const InferContext& context, size_t input, const Shape& result, std::string_view what) {
  if (!context.has_input(input) || !context.input(input).shape || IsSingle(context, input)) return Ok();
  return RequireBroadcastsTo(*context.input(input).shape, result, what);
}

// An input in the type of the arithmetic. One element becomes a scalar, which cannot raise the result's rank.
Expr Term(Builder& b, size_t input, DType dtype = DType::kFloat32) {
  const Expr x = b.Cast(b.Input(input), dtype);
  return x && b.RankOf(x) > 0 && ProductOf(*b.type(x).shape) == 1 ? b.Reshape(x, {}) : x;
}

// Those of a QLinear operator, which needs its zero points.
std::vector<Expr> QLinearInputs(Builder& b) {
  std::vector<Expr> inputs;
  for (size_t input = 0; input <= kBias; ++input) inputs.push_back(b.Input(input));
  for (const size_t operand : {kA, kB}) {
    if (!inputs[operand + 2]) inputs[operand + 2] = b.Cast(b.Int(0), b.dtype(inputs[operand]));
  }
  return inputs;
}

// The scaling is in float32 whatever the scales' type, as the sums alone overflow float16.
Expr ScaledIntegerProduct(Builder& b) {
  const bool biases_sums = b.has_input(kBias) && b.dtype(b.Input(kBias)) == DType::kInt32;
  Expr sums = b.Op("MatMulInteger", {b.Input(kA), b.Input(kB), b.Input(kAZero), b.Input(kBZero)});
  if (biases_sums) sums = b.Op("Add", {sums, Term(b, kBias, DType::kInt32)});
  const Expr factor = b.Op("Mul", {Term(b, kAScale), Term(b, kBScale)});
  const auto scaled = [&](Expr by) { return b.Op("Mul", {b.Cast(sums, DType::kFloat32), by}); };
  const Expr real_bias = biases_sums ? Expr() : Term(b, kBias);
  if (!b.has_input(kResultScale)) return b.Cast(b.AddIfPresent(scaled(factor), real_bias), b.dtype(b.Input(kAScale)));
  if (real_bias) return Requantized(b, b.Op("Add", {scaled(factor), real_bias}), kResultScale);
  const Expr steps = scaled(b.Op("Div", {factor, Term(b, kResultScale)}));
  return b.Op("QuantizeLinear", {steps, b.Real(1), b.Input(kResultZero)});
}

}  // namespace

Result<QuantizedMatMul> QuantizedMatMul::Parse(AttributeReader& read) {
  return QuantizedMatMul{{.exact_sums = read.Flag(kExactSums)}};
}

Result<Types> QuantizedMatMul::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(exact_sums ? CheckOperand(context, kA) : CheckPerTensorOperand(context, kA));
  UF_RETURN_IF_ERROR(CheckOperand(context, kB));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kAScale, kBScale}));
  const DType real = context.input(kAScale).dtype;
  UF_RETURN_IF_ERROR(RequireDType(context, kBias, exact_sums ? DTypes(real, DType::kInt32) : DTypes(real)));
  UF_ASSIGN_OR_RETURN(const DType dtype, ResultType(context, kResultScale, real));
  UF_ASSIGN_OR_RETURN(Types types, InferOnReals(context, "MatMul", {}, {kA, kB}));
  if (exact_sums) {
    UF_RETURN_IF_ERROR(CheckIntegerProduct(context, {.a = kA, .a_zero = kAZero, .b = kB, .b_zero = kBZero}));
  } else if (const std::optional<Shape>& weights = context.input(kB).shape) {
    UF_RETURN_IF_ERROR(CheckChannels(context, weights->back()));
  }
  if (const std::optional<Shape>& result = types[0].shape) {
    UF_RETURN_IF_ERROR(CheckBroadcast(context, kAScale, *result, "the scale of A"));
    UF_RETURN_IF_ERROR(CheckBroadcast(context, kBScale, *result, "the scale of B"));
    UF_RETURN_IF_ERROR(CheckBroadcast(context, kBias, *result, "the bias"));
  }
  return Single(dtype, std::move(types[0].shape));
}

double QuantizedMatMul::Flops(const Work& work) const { return 2 * work.results() * work.inputs[kA].back(); }

void QuantizedMatMul::Decompose(Builder& b) const {
  if (!exact_sums) {
    const Expr product = b.Op("MatMul", {Dequantized(b, kA), Dequantized(b, kB, /*axis=*/-1)});
    b.Output(0, Requantized(b, b.AddIfPresent(product, Term(b, kBias)), kResultScale));
    return;
  }
  // Devices pack constant weights for MatMulInteger. With any others, one kernel does better than four.
  const bool is_qlinear = b.has_input(kResultScale) && !b.has_input(kBias) && !b.constant(b.Input(kB)) &&
                          b.dtype(b.Input(kAScale)) == DType::kFloat32 && b.RankOf(Term(b, kAScale)) == 0;
  b.Output(0, is_qlinear ? b.Op("QLinearMatMul", QLinearInputs(b)) : ScaledIntegerProduct(b));
}

Result<QuantizedConv> QuantizedConv::Parse(AttributeReader& read) {
  return QuantizedConv{{.exact_sums = read.Flag(kExactSums)},
                       ReadSettings(read, {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"})};
}

Result<Types> QuantizedConv::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, kA));
  UF_RETURN_IF_ERROR(CheckOperand(context, kB));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kAScale, kBScale}));
  UF_RETURN_IF_ERROR(RequireDType(context, kBias, DTypes(exact_sums ? DType::kInt32 : DType::kFloat32)));
  if (exact_sums) {
    if (!context.has_input(kResultScale)) return InvalidModel("exact sums need a quantised result");
    for (const size_t input : {kA, kB, kResultZero}) UF_RETURN_IF_ERROR(RequireDType(context, input, kBytes));
  }
  UF_ASSIGN_OR_RETURN(Types types, InferRequantized(context, "Conv", geometry, {kA, kB}, kResultScale));
  if (types[0].shape) {
    UF_RETURN_IF_ERROR(CheckChannels(context, types[0][1]));
    UF_RETURN_IF_ERROR(RequireShape(context, kBias, {types[0][1]}));
  }
  return types;
}

double QuantizedConv::Flops(const Work& work) const {
  return 2 * work.results() * Work::Count(work.inputs[kB].subspan(1));
}

void QuantizedConv::Decompose(Builder& b) const {
  if (exact_sums) {
    b.Output(0, b.Op("QLinearConv", QLinearInputs(b), geometry));
    return;
  }
  const Expr real = b.Op("Conv", {Dequantized(b, kA), Dequantized(b, kB, /*axis=*/0), b.Input(kBias)}, geometry);
  b.Output(0, Requantized(b, real, kResultScale));
}

namespace {

constexpr OpDef kOps[] = {
    Define<QuantizedMatMul>({.name = QuantizedMatMul::kName, .domain = kUpflowDomain, .max_inputs = 9}),
    Define<QuantizedConv>({.name = QuantizedConv::kName, .domain = kUpflowDomain, .max_inputs = 9}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
