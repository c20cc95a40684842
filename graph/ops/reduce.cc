#include "graph/ops/reduce.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

Result<Reduce> ReduceOver(const Attributes& attributes, size_t rank, const Extents& listed) {
  UF_ASSIGN_OR_RETURN(const bool keep_dims, attributes.Flag("keepdims", true));
  UF_ASSIGN_OR_RETURN(const bool empty_means_none, attributes.Flag("noop_with_empty_axes", false));
  std::vector<size_t> named;  // Naming an axis twice does no harm.
  for (const int64_t axis : listed) {
    UF_ASSIGN_OR_RETURN(named.emplace_back(), ResolveAxis(axis, rank));
  }
  Reduce op{.keep_dims = keep_dims};
  for (size_t axis = 0; axis < rank; ++axis) {
    if (named.empty() ? !empty_means_none : std::ranges::count(named, axis) != 0) op.axes.push_back(axis);
  }
  return op;
}

}  // namespace

Result<Reduce> Reduce::Parse(const Node& node, size_t rank, const Tensor* axes) {
  UF_ASSIGN_OR_RETURN(const Extents listed, ListOperand(node, axes, "axes"));
  return ReduceOver(node.attributes, rank, listed);
}

bool Reduce::Reduces(size_t axis) const { return std::ranges::binary_search(axes, static_cast<int64_t>(axis)); }

Result<ArgReduce> ArgReduce::Parse(const Attributes& attributes, size_t rank) {
  UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(attributes, rank, 0));
  UF_ASSIGN_OR_RETURN(const bool keep_dims, attributes.Flag("keepdims", true));
  UF_ASSIGN_OR_RETURN(const bool select_last_index, attributes.Flag("select_last_index", false));
  return ArgReduce{axis, keep_dims, select_last_index};
}

Result<Softmax> Softmax::Parse(const Node& node, size_t rank) {
  const bool flattens = node.opset < 13;
  UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(node.attributes, rank, flattens ? 1 : -1));
  return Softmax{.begin = axis, .end = flattens ? rank : axis + 1};
}

Result<TopK> TopK::Parse(const Attributes& attributes, size_t rank) {
  UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(attributes, rank, -1));
  UF_ASSIGN_OR_RETURN(const bool largest, attributes.Flag("largest", true));
  return TopK{axis, largest};
}

namespace {

Shape ReducedShape(const Shape& shape, const Reduce& op) {
  Shape reduced;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!op.Reduces(axis) || op.keep_dims) reduced.push_back(op.Reduces(axis) ? 1 : shape[axis]);
  }
  return reduced;
}

std::optional<std::vector<Dim>> ReducedContents(std::string_view op, const std::vector<Dim>& contents) {
  if (op == "ReduceProd") return Shape{ProductOf(contents)};
  if (op == "ReduceSum") return Shape{std::accumulate(contents.begin(), contents.end(), Dim())};
  if (contents.empty() || (op != "ReduceMax" && op != "ReduceMin")) return std::nullopt;
  return Shape{std::accumulate(contents.begin(), contents.end(), contents[0], op == "ReduceMax" ? Max : Min)};
}

template <DTypeSet kAllowed>
Result<Types> InferReduce(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kAllowed));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed, ListOperand(context, 1, "axes"));
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  const std::optional<Extents> axes = listed ? StaticExtents(*listed) : std::nullopt;
  UF_ASSIGN_OR_RETURN(const Reduce op, ReduceOver(context.attributes(), data.rank(), axes.value_or(Extents())));
  if (!axes) return Single(data.dtype, op.keep_dims ? std::optional(UnknownShape(context, data.rank())) : std::nullopt);
  const bool is_tracked = data.contents && op.axes.size() == data.rank();
  return Single(data.dtype, ReducedShape(*data.shape, op),
                is_tracked ? ReducedContents(context.node.op, *data.contents) : std::nullopt);
}

Result<Types> InferArgReduce(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  const Type& data = context.input(0);
  if (!data.shape) return Single(DType::kInt64);
  UF_ASSIGN_OR_RETURN(const ArgReduce op, ArgReduce::Parse(context.attributes(), data.rank()));
  Shape shape = ReducedShape(*data.shape, {{static_cast<int64_t>(op.axis)}, op.keep_dims});
  if (data[op.axis] == 0 && ProductOf(shape) != 0) {
    return InvalidArgument("axis {} of {} is empty, so it has no element to choose", op.axis, data);
  }
  return Single(DType::kInt64, std::move(shape));
}

Result<Types> InferSoftmax(const InferContext& context) {
  if (context.input(0).shape) UF_RETURN_IF_ERROR(Softmax::Parse(context.node, context.input(0).rank()).status());
  return InferLikeInput<kFloats>(context);
}

Result<Dim> TopKCount(const InferContext& context) {
  if (!context.has_input(1)) {
    UF_ASSIGN_OR_RETURN(const int64_t k, context.attributes().Int("k"));
    return k;
  }
  const std::optional<Shape> contents = context.Contents(1);
  return contents ? contents->front() : context.new_symbol();
}

Result<Types> InferTopK(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  const Type& data = context.input(0);
  std::optional<Shape> shape = data.shape;
  if (shape) {
    UF_ASSIGN_OR_RETURN(const TopK op, TopK::Parse(context.attributes(), data.rank()));
    UF_ASSIGN_OR_RETURN(const Dim k, TopKCount(context));
    if (k.is_static() && (k.value() < 0 || (data[op.axis].is_static() && k.value() > data[op.axis].value()))) {
      return InvalidArgument("k is {}, but axis {} of {} allows 0 to {}", k, op.axis, data, data[op.axis]);
    }
    (*shape)[op.axis] = k;
  }
  return Types{{data.dtype, shape}, {DType::kInt64, shape}};
}

Result<Types> InferCumulative(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  if (const std::optional<Extents> axis = context.StaticContents(1); axis && context.input(0).shape) {
    UF_RETURN_IF_ERROR(ResolveAxis(axis->front(), context.input(0).rank()).status());
  }
  return InferLikeInput<kNumbers>(context);
}

// Input 1 names the axes.
constexpr OpDef AlongAxes(std::string_view name, ShapeRule infer, int since_opset = 1, int min_inputs = 1) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = 2,
          .value_inputs = Inputs(1),
          .structural_inputs = Inputs(1),
          .infer = infer};
}

constexpr OpDef kOps[] = {
    {.name = "ArgMax", .infer = InferArgReduce},
    {.name = "ArgMin", .infer = InferArgReduce},
    AlongAxes("CumProd", InferCumulative, /*since_opset=*/26, /*min_inputs=*/2),
    AlongAxes("CumSum", InferCumulative, /*since_opset=*/11, /*min_inputs=*/2),
    {.name = "Hardmax", .infer = InferSoftmax},
    {.name = "LogSoftmax", .infer = InferSoftmax},
    AlongAxes("ReduceL1", InferReduce<kNumbers>),
    AlongAxes("ReduceL2", InferReduce<kNumbers>),
    AlongAxes("ReduceLogSum", InferReduce<kNumbers>),
    AlongAxes("ReduceLogSumExp", InferReduce<kNumbers>),
    AlongAxes("ReduceMax", InferReduce<kNumbers | kBools>),
    AlongAxes("ReduceMean", InferReduce<kNumbers>),
    AlongAxes("ReduceMin", InferReduce<kNumbers | kBools>),
    AlongAxes("ReduceProd", InferReduce<kNumbers>),
    AlongAxes("ReduceSum", InferReduce<kNumbers>),
    AlongAxes("ReduceSumSquare", InferReduce<kNumbers>),
    {.name = "Softmax", .infer = InferSoftmax},
    {.name = "TopK", .max_inputs = 2, .max_outputs = 2, .value_inputs = Inputs(1), .infer = InferTopK},
};

}  // namespace

std::span<const OpDef> ReduceOps() { return kOps; }

}  // namespace upflow::ops
