#include "graph/ops/reduction/reduce.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/ops/formula.h"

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
  std::vector<size_t> named;  // Naming an axis twice does no harm.
  for (const int64_t axis : listed) {
    UF_ASSIGN_OR_RETURN(named.emplace_back(), ResolveAxis(axis, rank));
  }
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

Expr L1(Builder& b, Expr x, const Extents& axes) { return Reduced(b, "ReduceSum", b.Op("Abs", {x}), axes); }

Expr SumSquare(Builder& b, Expr x, const Extents& axes) {
  const Expr wide = Widened(b, x);
  return Reduced(b, "ReduceSum", b.Op("Mul", {wide, wide}), axes);
}

Expr L2(Builder& b, Expr x, const Extents& axes) { return b.Op("Sqrt", {SumSquare(b, AsReal(b, x), axes)}); }

Expr LogSum(Builder& b, Expr x, const Extents& axes) {
  return b.Op("Log", {Reduced(b, "ReduceSum", AsReal(b, x), axes)});
}

Expr LogSumExp(Builder& b, Expr x, const Extents& axes) {
  const Expr real = AsReal(b, x);
  const Expr peak = Reduced(b, "ReduceMax", real, axes);
  // Subtracting an infinite peak would give NaN.
  const Expr is_finite = b.Op("Less", {b.Op("Abs", {peak}), Like(b, peak, std::numeric_limits<double>::infinity())});
  const Expr shift = b.Op("Where", {is_finite, peak, Like(b, peak, 0)});
  const Expr rest = LogSum(b, b.Op("Exp", {b.Op("Sub", {real, shift})}), axes);
  // Where floats saturate, even adding 0 would make -infinity finite.
  const Expr is_void = b.Op("Equal", {rest, Like(b, rest, -std::numeric_limits<double>::infinity())});
  return b.Op("Where", {is_void, rest, b.Op("Add", {rest, shift})});
}

// `kFormula` keeps the rank.
template <Expr (*kFormula)(Builder&, Expr, const Extents&)>
void OverAxes(Builder& b) {
  const auto op = As<Reduce>(b.node());
  const std::optional<Tensor> listed = b.constant(b.Input(1));
  if (b.has_input(1) && !listed) return b.Fail(Unsupported("its axes are not known yet"));
  const Result<Extents> axes = op.AxesOf(b.RankOf(b.Input(0)), listed ? listed->ToInts() : Extents());
  if (!axes.ok()) return b.Fail(axes.status());
  const Expr y = kFormula(b, b.Input(0), *axes);
  OutputLikeInput(b, op.keep_dims || axes->empty() ? y : b.Op("Squeeze", {y, b.Ints(*axes)}));
}

// The first of the greatest elements, or the first NaN. ArgMax would refuse an empty axis.
void DecomposeHardmax(Builder& b) {
  const Expr x = b.Input(0);
  const int64_t axis = As<Softmax>(b.node()).axis.value;
  const Expr is_nan = b.Op("Not", {b.Op("Equal", {x, x})});
  const Expr wins = b.Op("Or", {is_nan, b.Op("Equal", {x, Reduced(b, "ReduceMax", x, {axis})})});
  const Expr so_far = b.Op("CumSum", {b.Cast(wins, DType::kInt32), b.Int(axis)});
  OutputLikeInput(b, b.Op("And", {wins, b.Op("Equal", {so_far, Like(b, so_far, 1)})}));
}

// Input 1 names the axes.
constexpr OpDef AlongAxes(std::string_view name, int since_opset = 1, int min_inputs = 1) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = 2,
          .value_inputs = Inputs(1),
          .structural_inputs = Inputs(1)};
}

constexpr OpDef Composite(std::string_view name, void (*decompose)(Builder&)) {
  OpDef row = Define<Reduce>(AlongAxes(name));
  row.decompose = decompose;
  return row;
}

constexpr OpDef kOps[] = {
    Define<ArgReduce>({.name = "ArgMax"}),
    Define<ArgReduce>({.name = "ArgMin"}),
    Define<Cumulative>(AlongAxes("CumProd", /*since_opset=*/26, /*min_inputs=*/2)),
    Define<Cumulative>(AlongAxes("CumSum", /*since_opset=*/11, /*min_inputs=*/2)),
    Define<Softmax>({.name = "Hardmax", .decompose = DecomposeHardmax}),
    Define<Softmax>({.name = "LogSoftmax"}),
    Composite("ReduceL1", OverAxes<L1>),
    Composite("ReduceL2", OverAxes<L2>),
    Composite("ReduceLogSum", OverAxes<LogSum>),
    Composite("ReduceLogSumExp", OverAxes<LogSumExp>),
    Define<Reduce>(AlongAxes("ReduceMax")),
    Define<Reduce>(AlongAxes("ReduceMean")),
    Define<Reduce>(AlongAxes("ReduceMin")),
    Define<Reduce>(AlongAxes("ReduceProd")),
    Define<Reduce>(AlongAxes("ReduceSum")),
    Composite("ReduceSumSquare", OverAxes<SumSquare>),
    Define<Softmax>({.name = "Softmax"}),
    Define<TopK>({.name = "TopK", .min_inputs = 2, .max_inputs = 2, .max_outputs = 2, .value_inputs = Inputs(1)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
