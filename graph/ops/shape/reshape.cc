#include "graph/ops/shape/reshape.h"

#include <algorithm>

namespace upflow::ops {
namespace {

struct Reshape {
  bool allow_zero;  // Otherwise a 0 in the shape copies the data's extent.

  static Result<Reshape> Parse(AttributeReader& read) { return Reshape{read.Flag("allowzero")}; }
  Result<Types> Infer(const InferContext& context) const;
};

struct Flatten {
  int64_t axis;  // The first of those that become the columns. It may be the rank.

  static Result<Flatten> Parse(AttributeReader& read) { return Flatten{read.Int("axis", 1)}; }
  Result<Types> Infer(const InferContext& context) const;
};

Types ViewAs(const InferContext& context, std::optional<Shape> shape) {
  return Single(context.input(0).dtype, std::move(shape), context.input(0).contents);
}

Result<Types> InferIdentity(const InferContext& context) { return Types{context.input(0)}; }

int64_t Clamped(int64_t axis, int64_t rank) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); }

Result<Types> InferSize(const InferContext& context) {
  const Type& data = context.input(0);
  return Single(DType::kInt64, Shape(), data.shape ? std::optional(Shape{ProductOf(*data.shape)}) : std::nullopt);
}

// What -1 stands for. Extents that both shapes have cancel first: that keeps a symbolic result simple, and gives an
// empty batch the answer that any other would get.
Result<Dim> RemainingExtent(Shape from, const Shape& others) {
  const bool is_empty = ProductOf(from) == 0;
  Dim divisor = 1;
  for (const Dim& extent : others) {
    if (const auto same = std::ranges::find(from, extent); same != from.end()) {
      from.erase(same);
    } else {
      divisor = divisor * extent;
    }
  }
  if (divisor == 0 && is_empty) return InvalidModel("a shape with both 0 and -1 leaves the -1 undetermined");
  return FloorDiv(ProductOf(from), divisor);
}

// The result when only the number of axes that are added (1) or removed (-1) may be known.
Types WithUnknownAxes(const InferContext& context, int64_t direction) {
  const Type& data = context.input(0);
  const std::optional<Shape> axes = ShapeOperand(context, 1);
  const int64_t rank = axes && data.shape ? std::ssize(*data.shape) + direction * std::ssize(*axes) : -1;
  return Single(data.dtype, rank >= 0 ? std::optional(UnknownShape(context, rank)) : std::nullopt);
}

Result<Types> InferSqueeze(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed, ListOperand(context, 1));
  const std::optional<Extents> axes = listed ? StaticExtents(*listed) : std::nullopt;
  const Type& data = context.input(0);
  if (!axes || !data.shape) return WithUnknownAxes(context, -1);
  if (axes->empty() && !StaticExtents(*data.shape)) return Single(data.dtype);
  std::vector<size_t> removed;  // Naming an axis twice does no harm.
  for (const int64_t axis : *axes) {
    UF_ASSIGN_OR_RETURN(removed.emplace_back(), ResolveAxis(axis, data.rank()));
  }
  Shape shape;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    if (removed.empty() ? data[axis] != 1 : std::ranges::count(removed, axis) == 0) {
      shape.push_back(data[axis]);
    } else if (data[axis].is_static() && data[axis] != 1) {
      return InvalidModel("axis {} of {} has extent {}, but only 1 can be squeezed", axis, *data.shape, data[axis]);
    }
  }
  return ViewAs(context, std::move(shape));
}

Result<Types> InferUnsqueeze(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed, ListOperand(context, 1));
  const std::optional<Extents> axes = listed ? StaticExtents(*listed) : std::nullopt;
  const Type& data = context.input(0);
  if (!axes || !data.shape) return WithUnknownAxes(context, 1);
  UF_ASSIGN_OR_RETURN(std::vector<size_t> added, ResolveAxes(*axes, data.rank() + axes->size()));
  std::ranges::sort(added);
  Shape shape = *data.shape;
  for (const size_t axis : added) shape.insert(shape.begin() + axis, 1);
  return ViewAs(context, std::move(shape));
}

}  // namespace

Result<ShapeQuery> ShapeQuery::Parse(AttributeReader& read) {
  return ShapeQuery{.start = read.Int("start", 0), .end = read.Int("end", INT64_MAX)};
}

Result<Types> ShapeQuery::Infer(const InferContext& context) const {
  const std::optional<Shape>& shape = context.input(0).shape;
  if (!shape) return Single(DType::kInt64, UnknownShape(context, 1));
  const int64_t first = FirstAxis(std::ssize(*shape));
  Shape extents(shape->begin() + first, shape->begin() + std::max(first, Clamped(end, std::ssize(*shape))));
  const Dim length = std::ssize(extents);
  return Single(DType::kInt64, Shape{length}, std::move(extents));
}

int64_t ShapeQuery::FirstAxis(int64_t rank) const { return Clamped(start, rank); }

Result<Types> Reshape::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  const Type& data = context.input(0);
  const std::optional<Shape> asked = ShapeOperand(context, 1);
  if (!asked) return Single(data.dtype);

  Shape shape;
  std::optional<size_t> open_axis;
  for (size_t axis = 0; axis < asked->size(); ++axis) {
    const Dim& extent = (*asked)[axis];
    if (extent == -1 && !open_axis) {
      open_axis = axis;
    } else if (extent.is_static() && extent.value() < 0) {
      return InvalidModel("the shape is {}, but only one extent may be -1, and none lower", *asked);
    } else if (extent != 0 || allow_zero) {
      shape.push_back(extent);
    } else if (data.shape && axis >= data.rank()) {
      return InvalidModel("the shape {} copies axis {}, but the data {} has none", *asked, axis, *data.shape);
    } else {
      shape.push_back(data.shape ? data[axis] : context.new_symbol());
    }
  }
  if (open_axis) {
    UF_ASSIGN_OR_RETURN(const Dim rest, data.shape ? RemainingExtent(*data.shape, shape) : context.new_symbol());
    shape.insert(shape.begin() + *open_axis, rest);
  }
  const std::optional<int64_t> count = StaticCount(context, 0);
  if (const Dim wanted = ProductOf(shape); count && wanted.is_static() && wanted != *count) {
    return InvalidModel("the data {} has {} elements, which do not fit the shape {}", *data.shape, *count, *asked);
  }
  return ViewAs(context, std::move(shape));
}

Result<Types> Flatten::Infer(const InferContext& context) const {
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype, UnknownShape(context, 2));
  const auto rank = static_cast<int64_t>(data.rank());
  if (axis < -rank || axis > rank) {
    return InvalidModel("axis is {}, but a tensor of rank {} accepts {} to {}", axis, rank, -rank, rank);
  }
  const std::span<const Dim> shape = *data.shape;
  const size_t at = axis < 0 ? axis + rank : axis;
  return Single(data.dtype, Shape{ProductOf(shape.first(at)), ProductOf(shape.subspan(at))});
}

namespace {

constexpr OpDef kOps[] = {
    Define<Flatten>({.name = "Flatten", .traits = kView}),
    {.name = "Identity", .traits = kView, .infer = InferIdentity},
    Define<Reshape>({.name = "Reshape",
                     .since_opset = 5,
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .traits = kView,
                     .value_inputs = Inputs(1)}),
    Define<ShapeQuery>({.name = "Shape"}),
    {.name = "Size", .infer = InferSize},
    {.name = "Squeeze", .max_inputs = 2, .traits = kView, .value_inputs = Inputs(1), .infer = InferSqueeze},
    {.name = "Unsqueeze",
     .min_inputs = 2,
     .max_inputs = 2,
     .traits = kView,
     .value_inputs = Inputs(1),
     .infer = InferUnsqueeze},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
