#include "graph/ops/movement/indexing.h"

#include "graph/ops/formula.h"

namespace upflow::ops {
namespace {

ScatterReduction ReadReduction(AttributeReader& read) {
  return read.Choice<ScatterReduction>("reduction", {"none", "add", "mul", "max", "min"});
}

// An index that is out of range is left for the kernel to report.
std::optional<std::vector<Dim>> GatheredContents(const Type& data, const Type& indices) {
  if (!data.contents || !indices.contents) return std::nullopt;
  const int64_t extent = std::ssize(*data.contents);
  std::vector<Dim> picked;
  for (const Dim& index : *indices.contents) {
    if (!index.is_static() || index.value() < -extent || index.value() >= extent) return std::nullopt;
    picked.push_back((*data.contents)[(index.value() + extent) % extent]);
  }
  return picked;
}

// Each index replaces one coordinate of its own position, so the others must lie within the data.
Status CheckElementIndices(const InferContext& context, Axis indexed) {
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  if (!AllRanked(context)) return Ok();
  const Type& data = context.input(0);
  const Type& indices = context.input(1);
  UF_RETURN_IF_ERROR(RequireRank(context, 1, data.rank()));
  UF_ASSIGN_OR_RETURN(const size_t at, indexed.Resolve(data.rank()));
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    if (axis != at && data[axis].is_static() && indices[axis].is_static() &&
        indices[axis].value() > data[axis].value()) {
      return InvalidModel("the indices are {}, but may exceed the data {} only on axis {}", indices, data, at);
    }
  }
  return Ok();
}

Status CheckUpdates(const InferContext& context, ScatterReduction reduction) {
  return RequireSameDType(context, {0, 2}, reduction == ScatterReduction::kNone ? ~0U : kNumbers | kBools);
}

// The shape of the slices that tuples of indices select.
Result<std::optional<Shape>> SelectedShape(const InferContext& context, int64_t batch_axes) {
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  if (batch_axes < 0) return InvalidModel("batch_dims is {}, but cannot be negative", batch_axes);
  UF_RETURN_IF_ERROR(RequireRank(context, 1, static_cast<size_t>(batch_axes) + 1, kAnyRank));
  const Type& data = context.input(0);
  const Type& indices = context.input(1);
  if (!data.shape || !indices.shape || !indices.shape->back().is_static()) return std::nullopt;
  const int64_t indexed_axes = batch_axes + indices.shape->back().value();
  if (indexed_axes > std::ssize(*data.shape)) {
    return InvalidModel("the indices {} address {} axes, but the data is {}", indices, indexed_axes, data);
  }
  Shape shape(indices.shape->begin(), indices.shape->end() - 1);
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    UF_ASSIGN_OR_RETURN(shape[axis], context.Unify(data[axis], indices[axis], "the batches of data and indices"));
  }
  shape.insert(shape.end(), data.shape->begin() + indexed_axes, data.shape->end());
  return shape;
}

Result<Types> InferNonZero(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kReals | DTypes(DType::kString)));
  const Type& data = context.input(0);
  return Single(DType::kInt64,
                Shape{data.shape ? std::ssize(*data.shape) : context.new_symbol(), context.new_symbol()});
}

}  // namespace

Result<Gather> Gather::Parse(AttributeReader& read) { return Gather{{read.Int("axis", 0)}}; }

Result<Types> Gather::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  const Type& data = context.input(0);
  const Type& indices = context.input(1);
  if (!AllRanked(context)) return Single(data.dtype);
  UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(data.rank()));
  Shape shape = *data.shape;
  shape.insert(shape.erase(shape.begin() + at), indices.shape->begin(), indices.shape->end());
  return Single(data.dtype, std::move(shape), GatheredContents(data, indices));
}

Result<GatherElements> GatherElements::Parse(AttributeReader& read) { return GatherElements{{read.Int("axis", 0)}}; }

Result<Types> GatherElements::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckElementIndices(context, axis));
  return Single(context.input(0).dtype, context.input(1).shape);
}

Result<ScatterElements> ScatterElements::Parse(AttributeReader& read) {
  return ScatterElements{{read.Int("axis", 0)}, ReadReduction(read)};
}

Result<Types> ScatterElements::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckElementIndices(context, axis));
  UF_RETURN_IF_ERROR(CheckUpdates(context, reduction));
  if (context.input(1).shape) UF_RETURN_IF_ERROR(RequireShape(context, 2, *context.input(1).shape));
  return LikeInput(context);
}

Result<GatherNd> GatherNd::Parse(AttributeReader& read) { return GatherNd{read.Int("batch_dims", 0)}; }

Result<Types> GatherNd::Infer(const InferContext& context) const {
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, SelectedShape(context, batch_axes));
  return Single(context.input(0).dtype, std::move(shape));
}

Result<ScatterNd> ScatterNd::Parse(AttributeReader& read) { return ScatterNd{ReadReduction(read)}; }

Result<Types> ScatterNd::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckUpdates(context, reduction));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> shape, SelectedShape(context, 0));
  if (shape) UF_RETURN_IF_ERROR(RequireShape(context, 2, *shape));
  return LikeInput(context);
}

Result<OneHot> OneHot::Parse(AttributeReader& read) { return OneHot{{read.Int("axis", -1)}}; }

Result<Types> OneHot::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kNumbers));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {2}));
  const DType dtype = context.input(2).dtype;
  if (!AllRanked(context)) return Single(dtype);
  Shape shape = *context.input(0).shape;
  UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(shape.size() + 1));
  const Tensor* value = context.value(1);
  const std::optional<Shape>& contents = context.input(1).contents;
  shape.insert(shape.begin() + at, value != nullptr ? value->IntAt(0)
                                   : contents       ? contents->front()
                                                    : context.new_symbol());
  return Single(dtype, std::move(shape));
}

void OneHot::Decompose(Builder& b) const {
  const int64_t rank = b.RankOf(b.Input(0)) + 1;
  const auto at = static_cast<int64_t>(axis.In(rank));
  const std::optional<Tensor> fixed = b.constant(b.Input(1));
  const Expr depth = fixed ? b.Int(fixed->IntAt(0)) : b.Reshape(b.Cast(b.Input(1), DType::kInt64), {});
  Expr index = b.Op("Unsqueeze", {b.Cast(b.Input(0), DType::kInt64), b.Ints({at})});
  if (!IsUnsignedInteger(b.dtype(b.Input(0)))) {
    index = b.Op("Where", {b.Op("Less", {index, b.Int(0)}), b.Op("Add", {index, depth}), index});
  }
  Expr classes = b.Op("Range", {b.Int(0), depth, b.Int(1)});
  if (!fixed)
    classes = b.Op("Expand", {classes, b.Reshape(depth, {1})});  // Unlike Range, this refuses a negative depth.
  const Expr is_hot = b.Op("Equal", {index, AlongAxis(b, classes, at, rank)});
  b.Output(0, b.Op("Where", {is_hot, b.Pick(b.Input(2), 0, 1), b.Pick(b.Input(2), 0, 0)}));
}

namespace {

constexpr OpDef kOps[] = {
    Define<Gather>({.name = "Gather", .min_inputs = 2, .max_inputs = 2, .traits = kPicks}),
    Define<GatherElements>(
        {.name = "GatherElements", .since_opset = 11, .min_inputs = 2, .max_inputs = 2, .traits = kPicks}),
    Define<GatherNd>({.name = "GatherND", .since_opset = 11, .min_inputs = 2, .max_inputs = 2, .traits = kPicks}),
    {.name = "NonZero", .since_opset = 9, .traits = kDataDependent, .infer = InferNonZero},
    Define<OneHot>({.name = "OneHot", .since_opset = 9, .min_inputs = 3, .max_inputs = 3, .value_inputs = Inputs(1)}),
    Define<ScatterElements>({.name = "ScatterElements", .since_opset = 11, .min_inputs = 3, .max_inputs = 3}),
    Define<ScatterNd>({.name = "ScatterND", .since_opset = 11, .min_inputs = 3, .max_inputs = 3}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
