#include "graph/ops/quantized/block_matmul.h"

#include <optional>
#include <utility>

#include "graph/ops/definition.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

Result<BlockQuantizedMatMul> BlockQuantizedMatMul::Parse(AttributeReader& read) {
  const BlockQuantizedMatMul op{.depth = read.Count("K"),
                                .columns = read.Count("N"),
                                .bits = read.Int("bits", 4),
                                .block_size = read.Count("block_size"),
                                .may_round_to_bytes = read.Int("accuracy_level", 0) == 4};
  UF_RETURN_IF_ERROR(read.status());
  if (op.bits != 2 && op.bits != 4 && op.bits != 8) return Unsupported("bits is {}, but must be 2, 4 or 8", op.bits);
  if (op.block_size % 16 != 0) return InvalidModel("block_size is {}, but must be a multiple of 16", op.block_size);
  return op;
}

Result<Types> BlockQuantizedMatMul::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kData, kScales, kZeroPoints}, kScaleTypes));
  UF_RETURN_IF_ERROR(RequireDType(context, kWeights, DTypes(DType::kUint8)));
  UF_RETURN_IF_ERROR(RequireRank(context, kData, 1, kAnyRank));
  UF_RETURN_IF_ERROR(RequireShape(context, kWeights, {columns, blocks(), block_bytes()}));
  UF_RETURN_IF_ERROR(RequireShape(context, kScales, {columns, blocks()}));
  UF_RETURN_IF_ERROR(RequireShape(context, kZeroPoints, {columns, blocks()}));
  std::optional<Shape> shape = context.input(kData).shape;
  if (shape) {
    UF_RETURN_IF_ERROR(context.Unify(shape->back(), depth, "the last extent of A, and K").status());
    shape->back() = columns;
  }
  return Single(context.input(kData).dtype, std::move(shape));
}

void BlockQuantizedMatMul::Decompose(Builder& b) const {
  const auto per_block = [&](size_t input) {
    return b.Reshape(b.Cast(b.Input(input), DType::kFloat32), {columns, blocks(), 1});
  };
  const Expr bytes = b.Reshape(b.Input(kWeights), {columns, blocks(), block_bytes()});
  const Expr fields = b.Cast(UnpackFields(b, bytes, bits, block_size), DType::kFloat32);
  const Expr zero_points = b.has_input(kZeroPoints) ? per_block(kZeroPoints) : b.Real(default_zero_point());
  const Expr padded = b.Reshape(b.Op("Mul", {b.Op("Sub", {fields, zero_points}), per_block(kScales)}), {columns, -1});
  const Expr weights = b.Transpose(b.Slice(padded, 1, b.Ints({0}), b.Ints({depth})), {1, 0});
  b.Output(0, b.Op("MatMul", {b.Input(kData), b.Cast(weights, b.dtype(b.Input(kData)))}));
}

namespace {

constexpr OpDef kOps[] = {Define<BlockQuantizedMatMul>(
    {.name = BlockQuantizedMatMul::kName, .domain = kUpflowDomain, .min_inputs = 3, .max_inputs = 4})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
