#include "graph/ops/shape/generator.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/formula.h"

namespace upflow::ops {
namespace {

// The contents of a result whose elements are first, first + step and so on, if it is small.
std::optional<std::vector<Dim>> Progression(const Dim& first, const Dim& step, const Dim& count) {
  if (!count.is_static() || count.value() < 0 || count.value() > kMaxTrackedElements) return std::nullopt;
  std::vector<Dim> contents(count.value());
  for (int64_t i = 0; i < count.value(); ++i) contents[i] = first + step * i;
  return contents;
}

Result<Types> InferFloatRange(const InferContext& context) {
  const DType dtype = context.input(0).dtype;
  if (context.value(0) == nullptr || context.value(1) == nullptr || context.value(2) == nullptr) {
    return Single(dtype, UnknownShape(context, 1));
  }
  const double start = context.value(0)->DoubleAt(0);
  const double limit = context.value(1)->DoubleAt(0);
  const double delta = context.value(2)->DoubleAt(0);
  const double distance = dtype == DType::kFloat64 ? limit - start : static_cast<float>(limit - start);
  const double count = std::ceil(distance / delta);
  if (!std::isfinite(count) || count > 0x1p62) {
    return InvalidArgument("a range from {} to {} in steps of {} has no end", start, limit, delta);
  }
  return Single(dtype, Shape{static_cast<int64_t>(std::max(count, 0.0))});
}

Result<Types> InferRange(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats | kIndices | DTypes(DType::kInt16)));
  for (size_t input = 0; input < 3; ++input) UF_RETURN_IF_ERROR(RequireScalar(context, input));
  const DType dtype = context.input(0).dtype;
  if (IsFloat(dtype)) return InferFloatRange(context);
  const std::optional<Shape> start = context.Contents(0);
  const std::optional<Shape> limit = context.Contents(1);
  const std::optional<Extents> delta = context.StaticContents(2);
  if (!start || !limit || !delta) return Single(dtype, UnknownShape(context, 1));
  const Dim& first = start->front();
  const Dim& stop = limit->front();
  const int64_t step = delta->front();
  if (step == 0) return InvalidArgument("a range from {} to {} in steps of 0 has no end", first, stop);
  if (int64_t distance = 0; __builtin_sub_overflow(stop.value(), first.value(), &distance)) {
    return Unsupported("a range from {} to {} spans more than int64 holds", first, stop);
  }
  const Dim count = Max(CeilDiv(stop - first, step), 0);
  return Single(dtype, Shape{count}, Progression(first, step, count));
}

}  // namespace

Result<ConstantOfShape> ConstantOfShape::Parse(AttributeReader& read) {
  if (read.Find("value") == nullptr) return ConstantOfShape{Tensor::FromDoubles(DType::kFloat32, {}, {{0.0}})};
  return ConstantOfShape{read.TensorValue("value")};
}

Result<Types> ConstantOfShape::Infer(const InferContext& context) const {
  if (value.count() != 1) return InvalidModel("value has {} elements, but must have one", value.count());
  UF_RETURN_IF_ERROR(RequireIndexList(context, 0));
  const std::optional<Shape> shape = ShapeOperand(context, 0);
  if (!shape || !Contains(kIndices | kBools, value.dtype())) return Single(value.dtype(), shape);
  return Single(value.dtype(), shape, Progression(value.IntAt(0), 0, ProductOf(*shape)));
}

Result<EyeLike> EyeLike::Parse(AttributeReader& read) {
  return EyeLike{.diagonal = read.Int("k", 0), .dtype = read.ElementType("dtype", DType::kUndefined)};
}

Result<Types> EyeLike::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2));
  const DType result = dtype != DType::kUndefined ? dtype : context.input(0).dtype;
  if (!Contains(kReals, result)) return InvalidModel("its result would be {}, but must hold real numbers", result);
  return Single(result, context.input(0).shape);
}

void EyeLike::Decompose(Builder& b) const {
  const Expr is_one = b.Op("Equal", {Diagonals(b, b.Input(0)), b.Int(diagonal)});
  b.Output(0, b.Cast(is_one, dtype != DType::kUndefined ? dtype : b.dtype(b.Input(0))));
}

namespace {

constexpr OpDef kOps[] = {
    Define<ConstantOfShape>({.name = "ConstantOfShape", .since_opset = 9, .value_inputs = Inputs(0)}),
    Define<EyeLike>({.name = "EyeLike", .since_opset = 9}),
    {.name = "Range",
     .since_opset = 11,
     .min_inputs = 3,
     .max_inputs = 3,
     .value_inputs = Inputs(0, 1, 2),
     .infer = InferRange,
     .read_attributes = [](AttributeReader& read) { read.Ignore({"stash_type"}); }},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
