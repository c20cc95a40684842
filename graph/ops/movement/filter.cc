#include "graph/ops/movement/filter.h"

#include "graph/ops/builder.h"

namespace upflow::ops {
namespace {

std::optional<Axis> ReadAxis(AttributeReader& read) {
  const std::optional<int64_t> axis = read.OptionalInt("axis");
  return axis ? std::optional(Axis{*axis}) : std::nullopt;
}

Result<std::optional<Shape>> FilteredShape(const InferContext& context, std::optional<Axis> axis, const Dim& kept) {
  if (!axis) return std::optional(Shape{kept});
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    UF_ASSIGN_OR_RETURN(const size_t at, axis->Resolve(shape->size()));
    (*shape)[at] = kept;
  }
  return shape;
}

}  // namespace

Result<Compress> Compress::Parse(AttributeReader& read) { return Compress{ReadAxis(read)}; }

Result<Types> Compress::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kBools));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 1));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, FilteredShape(context, axis, context.new_symbol()));
  return Single(context.input(0).dtype, std::move(shape));
}

void Compress::Decompose(Builder& b) const {
  const Expr kept = b.Pick(b.Op("NonZero", {b.Input(1)}), 0, 0);
  const Expr data = axis ? b.Input(0) : b.Reshape(b.Input(0), {-1});
  b.Output(0, b.Op("Gather", {data, kept}, {{"axis", axis ? static_cast<int64_t>(axis->In(b.RankOf(data))) : 0}}));
}

Result<Unique> Unique::Parse(AttributeReader& read) { return Unique{ReadAxis(read), read.Flag("sorted", true)}; }

Result<Types> Unique::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kReals | DTypes(DType::kString)));
  const Dim kept = context.new_symbol();
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, FilteredShape(context, axis, kept));
  const Type per_kept{DType::kInt64, Shape{kept}};
  return Types{
      {context.input(0).dtype, std::move(shape)}, per_kept, {DType::kInt64, UnknownShape(context, 1)}, per_kept};
}

Result<NonMaxSuppression> NonMaxSuppression::Parse(AttributeReader& read) {
  return NonMaxSuppression{read.Flag("center_point_box")};
}

Result<Types> NonMaxSuppression::Infer(const InferContext& context) const {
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

// Each box of a class may meet each other one.
double NonMaxSuppression::Flops(const Work& work) const { return Work::Count(work.inputs[1]) * work.inputs[1].back(); }

namespace {

constexpr OpDef kOps[] = {
    Define<Compress>(
        {.name = "Compress", .since_opset = 9, .min_inputs = 2, .max_inputs = 2, .traits = kDataDependent}),
    Define<Unique>({.name = "Unique", .since_opset = 11, .max_outputs = 4, .traits = kDataDependent}),
    Define<NonMaxSuppression>(
        {.name = "NonMaxSuppression", .since_opset = 10, .min_inputs = 2, .max_inputs = 5, .traits = kDataDependent}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
