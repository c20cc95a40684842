#include "graph/ops/reduction/reduce.h"

#include <algorithm>
#include <numeric>

namespace upflow::ops {
namespace {

Shape ReducedShape(const Shape& shape, const Extents& axes, bool keep_dims) {
  Shape reduced;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_reduced = std::ranges::binary_search(axes, axis);
    if (!is_reduced || keep_dims) reduced.push_back(is_reduced ? 1 : shape[axis]);
  }
  return reduced;
}

std::optional<std::vector<Dim>> ReducedContents(std::string_view op, const std::vector<Dim>& contents) {
  if (op == "ReduceProd") return Shape{ProductOf(contents)};
  if (op == "ReduceSum") return Shape{std::accumulate(contents.begin(), contents.end(), Dim())};
  if (contents.empty() || (op != "ReduceMax" && op != "ReduceMin")) return std::nullopt;
  return Shape{std::accumulate(contents.begin(), contents.end(), contents[0], op == "ReduceMax" ? Max : Min)};
}

}  // namespace

Result<Reduce> Reduce::Parse(AttributeReader& read) {
  return Reduce{.keep_dims = read.Flag("keepdims", true), .no_axes_means_none = read.Flag("noop_with_empty_axes")};
}

Result<Extents> Reduce::AxesOf(size_t rank, const Extents& listed) const {
  UF_ASSIGN_OR_RETURN(const std::vector<size_t> named, ResolveAxes(listed, rank));
  Extents axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (named.empty() ? !no_axes_means_none : std::ranges::count(named, axis) != 0) axes.push_back(axis);
  }
  return axes;
}

Result<Types> Reduce::Infer(const InferContext& context) const {
  const bool picks = context.node.Is("ReduceMax") || context.node.Is("ReduceMin");
  UF_RETURN_IF_ERROR(RequireDType(context, 0, picks ? kNumbers | kBools : kNumbers));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> contents, ListOperand(context, 1));
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  const std::optional<Extents> listed = contents ? StaticExtents(*contents) : std::nullopt;
  if (!listed) return Single(data.dtype, keep_dims ? std::optional(UnknownShape(context, data.rank())) : std::nullopt);
  UF_ASSIGN_OR_RETURN(const Extents axes, AxesOf(data.rank(), *listed));
  const bool is_tracked = data.contents && axes.size() == data.rank();
  return Single(data.dtype, ReducedShape(*data.shape, axes, keep_dims),
                is_tracked ? ReducedContents(context.node.op, *data.contents) : std::nullopt);
}

Result<ArgReduce> ArgReduce::Parse(AttributeReader& read) {
  return ArgReduce{.axis = {read.Int("axis", 0)},
                   .keep_dims = read.Flag("keepdims", true),
                   .select_last_index = read.Flag("select_last_index")};
}

Result<Types> ArgReduce::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  const Type& data = context.input(0);
  if (!data.shape) return Single(DType::kInt64);
  UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(data.rank()));
  Shape shape = ReducedShape(*data.shape, {static_cast<int64_t>(at)}, keep_dims);
  if (data[at] == 0 && ProductOf(shape) != 0) {
    return InvalidArgument("axis {} of {} is empty, so it has no element to choose", at, data);
  }
  return Single(DType::kInt64, std::move(shape));
}

Result<Softmax> Softmax::Parse(AttributeReader& read) { return Softmax{{read.Int("axis", -1)}}; }

Result<Types> Softmax::Infer(const InferContext& context) const {
  if (context.input(0).shape) UF_RETURN_IF_ERROR(axis.Resolve(context.input(0).rank()).status());
  return InferLikeInput<kFloats>(context);
}

Result<TopK> TopK::Parse(AttributeReader& read) {
  read.Ignore({"sorted"});
  return TopK{.axis = {read.Int("axis", -1)}, .largest = read.Flag("largest", true)};
}

Result<Types> TopK::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  const Type& data = context.input(0);
  std::optional<Shape> shape = data.shape;
  if (shape) {
    UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(data.rank()));
    const std::optional<Shape> count = context.Contents(1);
    const Dim k = count ? count->front() : context.new_symbol();
    if (k.is_static() && (k.value() < 0 || (data[at].is_static() && k.value() > data[at].value()))) {
      return InvalidArgument("k is {}, but axis {} of {} allows 0 to {}", k, at, data, data[at]);
    }
    (*shape)[at] = k;
  }
  return Types{{data.dtype, shape}, {DType::kInt64, shape}};
}

Result<Cumulative> Cumulative::Parse(AttributeReader& read) {
  return Cumulative{.exclusive = read.Flag("exclusive"), .reverse = read.Flag("reverse")};
}

Result<Types> Cumulative::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  if (const std::optional<Extents> axis = context.StaticContents(1); axis && context.input(0).shape) {
    UF_RETURN_IF_ERROR(ResolveAxis(axis->front(), context.input(0).rank()).status());
  }
  return InferLikeInput<kNumbers>(context);
}

namespace {

// Input 1 names the axes.
constexpr OpDef AlongAxes(std::string_view name, int since_opset = 1, int min_inputs = 1) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = 2,
          .value_inputs = Inputs(1),
          .structural_inputs = Inputs(1)};
}

constexpr OpDef kOps[] = {
    Define<ArgReduce>({.name = "ArgMax"}),
    Define<ArgReduce>({.name = "ArgMin"}),
    Define<Cumulative>(AlongAxes("CumProd", /*since_opset=*/26, /*min_inputs=*/2)),
    Define<Cumulative>(AlongAxes("CumSum", /*since_opset=*/11, /*min_inputs=*/2)),
    Define<Softmax>({.name = "Hardmax"}),
    Define<Softmax>({.name = "LogSoftmax"}),
    Define<Reduce>(AlongAxes("ReduceL1")),
    Define<Reduce>(AlongAxes("ReduceL2")),
    Define<Reduce>(AlongAxes("ReduceLogSum")),
    Define<Reduce>(AlongAxes("ReduceLogSumExp")),
    Define<Reduce>(AlongAxes("ReduceMax")),
    Define<Reduce>(AlongAxes("ReduceMean")),
    Define<Reduce>(AlongAxes("ReduceMin")),
    Define<Reduce>(AlongAxes("ReduceProd")),
    Define<Reduce>(AlongAxes("ReduceSum")),
    Define<Reduce>(AlongAxes("ReduceSumSquare")),
    Define<Softmax>({.name = "Softmax"}),
    Define<TopK>({.name = "TopK", .min_inputs = 2, .max_inputs = 2, .max_outputs = 2, .value_inputs = Inputs(1)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
