#include "graph/ops/quantization.h"

#include "graph/ops/families.h"
#include "graph/ops/matmul.h"
#include "graph/ops/rule.h"
#include "graph/ops/window.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kBytes = DTypes(DType::kInt8, DType::kUint8);
constexpr DTypeSet kQuantized =
    kBytes | kFloat8s |
    DTypes(DType::kInt16, DType::kUint16, DType::kInt4, DType::kUint4, DType::kInt2, DType::kUint2, DType::kFloat4E2M1);
constexpr DTypeSet kScales = DTypes(DType::kFloat32, DType::kFloat16, DType::kBfloat16);
constexpr DTypeSet kFloat32 = DTypes(DType::kFloat32);
constexpr DTypeSet kInt32 = DTypes(DType::kInt32);

// For the attributes in which 0 stands for the default.
Result<DType> ChosenDType(const Attributes& attributes, std::string_view name, DType if_unset, DTypeSet allowed) {
  UF_ASSIGN_OR_RETURN(const int64_t number, attributes.Int(name, 0));
  if (number == 0) return if_unset;
  UF_ASSIGN_OR_RETURN(const DType dtype, DTypeAttribute(attributes, name));
  if (Contains(allowed, dtype)) return dtype;
  return InvalidModel("attribute \"{}\" is {}, which this operator does not allow", name, dtype);
}

Status CheckScaleAndZeroPoint(const InferContext& context) {
  const Type& data = context.input(0);
  const Type& scale = context.input(1);
  // A symbolic extent may yet turn out to be 1, which means something else.
  const std::optional<Extents> scale_dims = scale.shape ? StaticExtents(*scale.shape) : std::nullopt;
  if (!data.shape || !scale_dims) return Ok();
  UF_ASSIGN_OR_RETURN(const Quantization op, Quantization::Parse(context.attributes(), data.rank(), *scale_dims));
  if (op.granularity == Quantization::Granularity::kTensor) return RequireScalar(context, 2);
  Shape shape = {data[op.axis]};
  if (op.granularity == Quantization::Granularity::kBlock) {
    shape = *data.shape;
    shape[op.axis] = CeilDiv(shape[op.axis], op.block_size);
  }
  UF_RETURN_IF_ERROR(RequireShape(context, 1, shape));
  return RequireShape(context, 2, shape);
}

Result<Types> InferQuantize(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kScales | kInt32));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kScales | kInt32 | DTypes(DType::kFloat8E8M0)));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kQuantized));
  UF_RETURN_IF_ERROR(CheckScaleAndZeroPoint(context));
  UF_RETURN_IF_ERROR(QuantizePrecision(context.attributes(), context.input(1).dtype).status());
  const DType implied = context.has_input(2) ? context.input(2).dtype : DType::kUint8;
  UF_ASSIGN_OR_RETURN(const DType dtype, ChosenDType(context.attributes(), "output_dtype", implied, kQuantized));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, DTypes(dtype)));
  return Single(dtype, context.input(0).shape);
}

Result<Types> InferDequantize(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kQuantized | kInt32));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kScales | DTypes(DType::kFloat8E8M0)));
  UF_RETURN_IF_ERROR(CheckScaleAndZeroPoint(context));
  const DType implied = Contains(kScales, context.input(1).dtype) ? context.input(1).dtype : DType::kFloat32;
  UF_ASSIGN_OR_RETURN(const DType dtype, ChosenDType(context.attributes(), "output_dtype", implied, kScales));
  return Single(dtype, context.input(0).shape);
}

Result<Types> InferDynamicQuantize(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloat32));
  return Types{{DType::kUint8, context.input(0).shape}, {DType::kFloat32, Shape()}, {DType::kUint8, Shape()}};
}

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
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kBytes));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 3}, kBytes));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 1));
  UF_RETURN_IF_ERROR(CheckMatrixParameter(context, 2, 0, /*is_left=*/true));
  UF_RETURN_IF_ERROR(CheckMatrixParameter(context, 3, 1, /*is_left=*/false));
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
  UF_RETURN_IF_ERROR(CheckQLinearOperands(context, kBytes | kFloat8s, kScales));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 3));
  for (const size_t input : {1, 2}) {
    UF_RETURN_IF_ERROR(CheckMatrixParameter(context, input, 0, /*is_left=*/true));
    UF_RETURN_IF_ERROR(CheckMatrixParameter(context, input + 3, 3, /*is_left=*/false));
  }
  return Single(context.input(7).dtype, std::move(shape));
}

Result<Types> InferConvInteger(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kBytes));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 3}, kBytes));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, ConvShape(context, 0, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  UF_RETURN_IF_ERROR(CheckChannelParameter(context, 3, shape));
  return Single(DType::kInt32, std::move(shape));
}

Result<Types> InferQLinearConv(const InferContext& context) {
  UF_RETURN_IF_ERROR(CheckQLinearOperands(context, kBytes, kFloat32));
  UF_RETURN_IF_ERROR(RequireDType(context, 8, kInt32));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, ConvShape(context, 0, 3));
  for (const size_t input : {1, 2}) {
    UF_RETURN_IF_ERROR(RequireScalar(context, input));
    UF_RETURN_IF_ERROR(CheckChannelParameter(context, input + 3, shape));
  }
  if (shape) UF_RETURN_IF_ERROR(RequireShape(context, 8, {(*shape)[1]}));
  return Single(context.input(7).dtype, std::move(shape));
}

Result<Types> InferBlockQuantizedMatMul(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const auto op, BlockQuantizedMatMul::Parse(context.attributes()));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2, 3}, kScales));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, DTypes(DType::kUint8)));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  UF_RETURN_IF_ERROR(RequireShape(context, 1, {op.columns, op.blocks(), op.block_bytes()}));
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {op.columns, op.blocks()}));
  UF_RETURN_IF_ERROR(RequireShape(context, 3, {op.columns, op.blocks()}));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    UF_RETURN_IF_ERROR(context.Unify(shape->back(), op.depth, "the last extent of A, and K").status());
    shape->back() = op.columns;
  }
  return Single(context.input(0).dtype, std::move(shape));
}

constexpr OpDef kOps[] = {
    {.name = "QuantizeLinear", .since_opset = 10, .min_inputs = 2, .max_inputs = 3, .infer = InferQuantize},
    {.name = "DequantizeLinear", .since_opset = 10, .min_inputs = 2, .max_inputs = 3, .infer = InferDequantize},
    {.name = "DynamicQuantizeLinear", .since_opset = 11, .max_outputs = 3, .infer = InferDynamicQuantize},
    {.name = "MatMulInteger", .since_opset = 10, .min_inputs = 2, .max_inputs = 4, .infer = InferMatMulInteger},
    {.name = "QLinearMatMul", .since_opset = 10, .min_inputs = 8, .max_inputs = 8, .infer = InferQLinearMatMul},
    {.name = "ConvInteger", .since_opset = 10, .min_inputs = 2, .max_inputs = 4, .infer = InferConvInteger},
    {.name = "QLinearConv", .since_opset = 10, .min_inputs = 8, .max_inputs = 9, .infer = InferQLinearConv},
    {.name = BlockQuantizedMatMul::kName,
     .domain = kUpflowDomain,
     .min_inputs = 3,
     .max_inputs = 4,
     .infer = InferBlockQuantizedMatMul},
};

}  // namespace

Result<Quantization> Quantization::Parse(const Attributes& attributes, size_t data_rank, ExtentsView scale) {
  UF_ASSIGN_OR_RETURN(const int64_t block_size, attributes.Int("block_size", 0));
  if (block_size < 0) return InvalidModel("block_size is {}, but cannot be negative", block_size);
  if (scale.size() <= 1 && CountOf(scale) == 1) return Quantization{Granularity::kTensor, 0, 0};
  UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(attributes, data_rank, 1));
  return Quantization{block_size == 0 ? Granularity::kAxis : Granularity::kBlock, axis, block_size};
}

Result<DType> QuantizePrecision(const Attributes& attributes, DType scale) {
  return ChosenDType(attributes, "precision", Contains(kScales, scale) ? scale : DType::kFloat32, kFloats);
}

Result<BlockQuantizedMatMul> BlockQuantizedMatMul::Parse(const Attributes& attributes) {
  BlockQuantizedMatMul op{};
  for (const auto& [name, count] :
       {std::pair("K", &op.depth), {"N", &op.columns}, {"bits", &op.bits}, {"block_size", &op.block_size}}) {
    UF_ASSIGN_OR_RETURN(*count, attributes.Int(name));
    if (*count < 1 || *count > INT32_MAX) return InvalidModel("{} is {}, but must be 1 to {}", name, *count, INT32_MAX);
  }
  if (op.bits != 2 && op.bits != 4 && op.bits != 8) return Unsupported("bits is {}, but must be 2, 4 or 8", op.bits);
  if (op.block_size % 16 != 0) return InvalidModel("block_size is {}, but must be a multiple of 16", op.block_size);
  return op;
}

std::span<const OpDef> QuantizationOps() { return kOps; }

}  // namespace upflow::ops
