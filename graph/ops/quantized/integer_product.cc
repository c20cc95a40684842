// ONNX's own products of quantised integers.

#include "graph/ops/quantized/integer_product.h"

#include <optional>
#include <utility>

#include "graph/ops/definition.h"
#include "graph/ops/image/window.h"
#include "graph/ops/linear/matmul.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::ops {
namespace {

bool MayBeScalar(const InferContext& context, size_t input) { return StaticCount(context, input).value_or(1) == 1; }

// A scale or zero point is one number, or one for each row of the left operand or each column of the right.
Status CheckMatrixParameter(const InferContext& context, size_t input, size_t operand, bool is_left) {
  if (MayBeScalar(context, input) || !context.input(operand).shape) return Ok();
  Shape shape = *context.input(operand).shape;
  if (shape.size() < 2) return RequireScalar(context, input);
  const size_t rows = shape.size() - 2;
  if (context.input(input).rank() == 1) return RequireShape(context, input, {shape[is_left ? rows : rows + 1]});
  shape[is_left ? rows + 1 : rows] = 1;
  return RequireBroadcastsTo(*context.input(input).shape, shape, fmt::format("input {}", input));
}

Status CheckChannelParameter(const InferContext& context, size_t input, const std::optional<Shape>& result) {
  return MayBeScalar(context, input) || !result ? Ok() : RequireShape(context, input, {(*result)[1]});
}

Result<Types> InferMatMulInteger(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 1));
  UF_RETURN_IF_ERROR(CheckIntegerProduct(context, {.a = 0, .a_zero = 2, .b = 1, .b_zero = 3}));
  return Single(DType::kInt32, std::move(shape));
}

// The inputs are (operand, scale, zero point) twice, then the result's scale and zero point.
Status CheckQLinearOperands(const InferContext& context, DTypeSet operands, DTypeSet scales) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, operands));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {3, 5}, operands));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 4, 6}, scales));
  UF_RETURN_IF_ERROR(RequireDType(context, 7, operands));
  UF_RETURN_IF_ERROR(RequireScalar(context, 6));
  return RequireScalar(context, 7);
}

Result<Types> InferQLinearMatMul(const InferContext& context) {
  UF_RETURN_IF_ERROR(CheckQLinearOperands(context, kBytes | kFloat8s, kScaleTypes));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 3));
  for (const size_t input : {1, 2}) {
    UF_RETURN_IF_ERROR(CheckMatrixParameter(context, input, 0, /*is_left=*/true));
    UF_RETURN_IF_ERROR(CheckMatrixParameter(context, input + 3, 3, /*is_left=*/false));
  }
  return Single(context.input(7).dtype, std::move(shape));
}

Result<Types> InferConvInteger(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Conv conv, Parse<Conv>(context.node));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kBytes));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 3}, kBytes));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, conv.ResultShape(context, 0, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  UF_RETURN_IF_ERROR(CheckChannelParameter(context, 3, shape));
  return Single(DType::kInt32, std::move(shape));
}

Result<Types> InferQLinearConv(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Conv conv, Parse<Conv>(context.node));
  UF_RETURN_IF_ERROR(CheckQLinearOperands(context, kBytes, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireDType(context, 8, DTypes(DType::kInt32)));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, conv.ResultShape(context, 0, 3));
  for (const size_t input : {1, 2}) {
    UF_RETURN_IF_ERROR(RequireScalar(context, input));
    UF_RETURN_IF_ERROR(CheckChannelParameter(context, input + 3, shape));
  }
  if (shape) UF_RETURN_IF_ERROR(RequireShape(context, 8, {(*shape)[1]}));
  return Single(context.input(7).dtype, std::move(shape));
}

void ReadWindow(AttributeReader& read) { read.Fail(Conv::Parse(read).status()); }

template <size_t kWeights>
double FlopsOfConv(const Work& work) {
  return 2 * work.results() * Work::Count(work.inputs[kWeights].subspan(1));
}

constexpr OpDef kOps[] = {
    {.name = "MatMulInteger",
     .since_opset = 10,
     .min_inputs = 2,
     .max_inputs = 4,
     .infer = InferMatMulInteger,
     .flops = MatMulFlops},
    {.name = "QLinearMatMul",
     .since_opset = 10,
     .min_inputs = 8,
     .max_inputs = 8,
     .infer = InferQLinearMatMul,
     .flops = MatMulFlops},
    {.name = "ConvInteger",
     .since_opset = 10,
     .min_inputs = 2,
     .max_inputs = 4,
     .infer = InferConvInteger,
     .read_attributes = ReadWindow,
     .flops = FlopsOfConv<1>},
    {.name = "QLinearConv",
     .since_opset = 10,
     .min_inputs = 8,
     .max_inputs = 9,
     .infer = InferQLinearConv,
     .read_attributes = ReadWindow,
     .flops = FlopsOfConv<3>},
};
const Registration kRegistration(kOps);

}  // namespace

Status CheckIntegerProduct(const InferContext& context, IntegerOperands at) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {at.a, at.a_zero}, kBytes));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {at.b, at.b_zero}, kBytes));
  UF_RETURN_IF_ERROR(CheckMatrixParameter(context, at.a_zero, at.a, /*is_left=*/true));
  return CheckMatrixParameter(context, at.b_zero, at.b, /*is_left=*/false);
}

}  // namespace upflow::ops
