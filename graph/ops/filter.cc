// Operators that keep some of their input, so that the data decides the size of the result.

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

// The data's shape with a new extent along "axis"; without that attribute, the data is flattened.
Result<std::optional<Shape>> FilteredShape(const InferContext& context, const Dim& kept) {
  if (!context.attributes().Has("axis")) return std::optional(Shape{kept});
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(context.attributes(), shape->size(), {}));
    (*shape)[axis] = kept;
  }
  return shape;
}

Result<Types> InferCompress(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kBools));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 1));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, FilteredShape(context, context.new_symbol()));
  return Single(context.input(0).dtype, std::move(shape));
}

Result<Types> InferUnique(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kReals | DTypes(DType::kString)));
  const Dim kept = context.new_symbol();
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, FilteredShape(context, kept));
  const Type per_kept{DType::kInt64, Shape{kept}};
  return Types{
      {context.input(0).dtype, std::move(shape)}, per_kept, {DType::kInt64, UnknownShape(context, 1)}, per_kept};
}

Result<Types> InferNonMaxSuppression(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 1, 3, 4}, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, DTypes(DType::kInt64)));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 3));
  if (const Type& scores = context.input(1); scores.shape) {
    UF_RETURN_IF_ERROR(RequireShape(context, 0, {scores[0], scores[2], 4}));
  }
  for (const size_t input : {2, 3, 4}) {
    if (StaticCount(context, input) != 0) UF_RETURN_IF_ERROR(RequireScalar(context, input));
  }
  return Single(DType::kInt64, Shape{context.new_symbol(), 3});
}

constexpr OpDef kOps[] = {
    {.name = "Compress",
     .since_opset = 9,
     .min_inputs = 2,
     .max_inputs = 2,
     .traits = kDataDependent,
     .infer = InferCompress},
    {.name = "Unique", .since_opset = 11, .max_outputs = 4, .traits = kDataDependent, .infer = InferUnique},
    {.name = "NonMaxSuppression",
     .since_opset = 10,
     .min_inputs = 2,
     .max_inputs = 5,
     .traits = kDataDependent,
     .infer = InferNonMaxSuppression},
};

}  // namespace

std::span<const OpDef> FilterOps() { return kOps; }

}  // namespace upflow::ops
