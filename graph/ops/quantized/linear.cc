#include "graph/ops/quantized/linear.h"

#include <string_view>

#include "graph/ops/definition.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kInt32 = DTypes(DType::kInt32);

// For the attributes in which 0 stands for the default.
std::optional<DType> ReadChosenType(AttributeReader& read, std::string_view name, DTypeSet allowed) {
  if (read.Int(name, 0) == 0) return std::nullopt;
  const DType dtype = read.ElementType(name);
  if (!Contains(allowed, dtype)) {
    read.Fail(InvalidModel("attribute \"{}\" is {}, which this operator does not allow", name, dtype));
  }
  return dtype;
}

LinearConversion ReadConversion(AttributeReader& read, DTypeSet outputs) {
  const int64_t block_size = read.Int("block_size", 0);
  if (block_size < 0) read.Fail(InvalidModel("block_size is {}, but cannot be negative", block_size));
  return {read.Int("axis", 1), block_size, ReadChosenType(read, "output_dtype", outputs)};
}

Status CheckScaleAndZeroPoint(const LinearConversion& conversion, const InferContext& context) {
  const Type& data = context.input(0);
  const Type& scale = context.input(1);
  // A symbolic extent may yet turn out to be 1, which means something else.
  const std::optional<Extents> scale_dims = scale.shape ? StaticExtents(*scale.shape) : std::nullopt;
  if (!data.shape || !scale_dims) return Ok();
  UF_ASSIGN_OR_RETURN(const Quantization op, conversion.Resolve(data.rank(), *scale_dims));
  if (op.granularity == Quantization::Granularity::kTensor) return RequireScalar(context, 2);
  Shape shape = {data[op.axis]};
  if (op.granularity == Quantization::Granularity::kBlock) {
    shape = *data.shape;
    shape[op.axis] = CeilDiv(shape[op.axis], op.block_size);
  }
  UF_RETURN_IF_ERROR(RequireShape(context, 1, shape));
  return RequireShape(context, 2, shape);
}

DType RealTypeOf(DType scale) { return Contains(kScaleTypes, scale) ? scale : DType::kFloat32; }

Result<Types> InferDynamicQuantize(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kFloat32)));
  return Types{{DType::kUint8, context.input(0).shape}, {DType::kFloat32, Shape()}, {DType::kUint8, Shape()}};
}

}  // namespace

Result<Quantization> LinearConversion::Resolve(size_t data_rank, ExtentsView scale) const {
  using enum Quantization::Granularity;
  if (scale.size() <= 1 && CountOf(scale) == 1) return Quantization{kTensor, 0, 0};
  UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, data_rank));
  return Quantization{block_size == 0 ? kAxis : kBlock, at, block_size};
}

DType QuantizeLinear::PrecisionFor(DType scale) const { return precision.value_or(RealTypeOf(scale)); }

Result<QuantizeLinear> QuantizeLinear::Parse(AttributeReader& read) {
  return QuantizeLinear{ReadConversion(read, kQuantizedTypes), read.Flag("saturate", true),
                        ReadChosenType(read, "precision", kFloats)};
}

Result<Types> QuantizeLinear::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kScaleTypes | kInt32));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kScaleTypes | kInt32 | DTypes(DType::kFloat8E8M0)));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, output_dtype ? DTypes(*output_dtype) : kQuantizedTypes));
  UF_RETURN_IF_ERROR(CheckScaleAndZeroPoint(*this, context));
  const DType implied = context.has_input(2) ? context.input(2).dtype : DType::kUint8;
  return Single(output_dtype.value_or(implied), context.input(0).shape);
}

Result<DequantizeLinear> DequantizeLinear::Parse(AttributeReader& read) {
  return DequantizeLinear{ReadConversion(read, kScaleTypes)};
}

Result<Types> DequantizeLinear::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kQuantizedTypes | kInt32));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kScaleTypes | DTypes(DType::kFloat8E8M0)));
  UF_RETURN_IF_ERROR(CheckScaleAndZeroPoint(*this, context));
  return Single(output_dtype.value_or(RealTypeOf(context.input(1).dtype)), context.input(0).shape);
}

namespace {

constexpr OpDef kOps[] = {
    Define<QuantizeLinear>({.name = "QuantizeLinear", .since_opset = 10, .min_inputs = 2, .max_inputs = 3}),
    Define<DequantizeLinear>({.name = "DequantizeLinear", .since_opset = 10, .min_inputs = 2, .max_inputs = 3}),
    {.name = "DynamicQuantizeLinear", .since_opset = 11, .max_outputs = 3, .infer = InferDynamicQuantize},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
