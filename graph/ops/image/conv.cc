// The rules of convolutions and pools. Their geometry is in window.cc.

#include <algorithm>

#include "graph/ops/definition.h"
#include "graph/ops/formula.h"
#include "graph/ops/image/window.h"

namespace upflow::ops {
namespace {

// [N, channels, ...], where `geometry` maps each spatial extent of `data`.
template <class Geometry>
Result<Shape> WindowedShape(const Type& data, const Dim& channels, const Geometry& geometry) {
  Shape shape = {data[0], channels};
  for (size_t axis = 2; axis < data.rank(); ++axis) {
    const Dim& extent = shape.emplace_back(geometry.OutputExtent(axis - 2, data[axis]));
    if (extent.is_static() && extent.value() < 0) {
      return InvalidArgument("axis {} of the input {} is too short for this window and padding", axis, data);
    }
  }
  return shape;
}

template <class Op>
Result<std::optional<Shape>> ConvolvedShape(const Op& parsed, const InferContext& context, size_t data_input,
                                            size_t weights_input) {
  constexpr bool kTransposed = std::is_same_v<Op, ConvTranspose>;
  UF_RETURN_IF_ERROR(RequireRank(context, data_input, 3, kAnyRank));
  const Type& data = context.input(data_input);
  const Type& weights = context.input(weights_input);
  if (!data.shape || !weights.shape) return std::nullopt;
  UF_RETURN_IF_ERROR(RequireRank(context, weights_input, data.rank()));
  const std::optional<Extents> dims = StaticExtents(*weights.shape);
  if (!dims) {
    Shape shape = UnknownShape(context, data.rank());
    shape[0] = data[0];
    if (!kTransposed) shape[1] = weights[0];
    return shape;
  }

  UF_ASSIGN_OR_RETURN(const Op op, parsed.For(*dims));
  if (weights[0].value() % op.group != 0) {
    return InvalidModel("group is {}, but must divide the first extent of the weights {}", op.group, weights);
  }
  const Dim grouped = weights[1] * op.group;
  const Dim& expected = kTransposed ? weights[0] : grouped;
  if (!context.Unify(data[1], expected, "channels").ok()) {
    return InvalidModel("the input is {}, but weights {} with group {} need {} channels", data, weights, op.group,
                        expected);
  }
  Result<Shape> shape = [&] {
    if constexpr (kTransposed)
      return WindowedShape(data, grouped, op);
    else
      return WindowedShape(data, weights[0], op.window);
  }();
  if (!shape.ok()) return shape.status();
  return *std::move(shape);
}

template <class Op>
Result<Types> InferConvolution(const Op& op, const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, ConvolvedShape(op, context, 0, 1));
  if (shape) UF_RETURN_IF_ERROR(RequireShape(context, 2, {(*shape)[1]}));
  return Single(context.input(0).dtype, std::move(shape));
}

Result<Types> InferPool(const Pool& op, const InferContext& context) {
  const DTypeSet bytes = context.node.Is("MaxPool") ? DTypes(DType::kInt8, DType::kUint8) : 0;
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats | bytes));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, op.window.rank() + 2));
  const Type& data = context.input(0);
  UF_ASSIGN_OR_RETURN(const Shape shape, data.shape ? WindowedShape(data, data[1], op.window)
                                                    : UnknownShape(context, op.window.rank() + 2));
  return Types{{data.dtype, shape}, {DType::kInt64, shape}};
}

Result<Types> InferGlobalPool(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) std::fill(shape->begin() + 2, shape->end(), 1);
  return Single(context.input(0).dtype, std::move(shape));
}

Result<Types> InferMaxUnpool(const Pool& op, const InferContext& context) {
  const int64_t rank = std::ssize(op.window.kernel) + 2;
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, rank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kIndices));
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {rank}));
  const Type& data = context.input(0);
  if (data.shape) UF_RETURN_IF_ERROR(RequireShape(context, 1, *data.shape));
  if (context.has_input(2)) return Single(data.dtype, ShapeOperand(context, 2));
  if (!data.shape) return Single(data.dtype);
  UF_ASSIGN_OR_RETURN(Shape shape, WindowedShape(data, data[1], op.Inverse()));
  return Single(data.dtype, std::move(shape));
}

}  // namespace

Result<Types> Conv::Infer(const InferContext& context) const { return InferConvolution(*this, context); }

Result<std::optional<Shape>> Conv::ResultShape(const InferContext& context, size_t data, size_t weights) const {
  return ConvolvedShape(*this, context, data, weights);
}

double Conv::Flops(const Work& work) const { return 2 * work.results() * Work::Count(work.inputs[1].subspan(1)); }

Result<Types> ConvTranspose::Infer(const InferContext& context) const { return InferConvolution(*this, context); }

double ConvTranspose::Flops(const Work& work) const {
  return 2 * Work::Count(work.inputs[0]) * Work::Count(work.inputs[1].subspan(1));
}

Result<Types> Pool::Infer(const InferContext& context) const {
  return context.node.Is("MaxUnpool") ? InferMaxUnpool(*this, context) : InferPool(*this, context);
}

double Pool::Flops(const Work& work) const {
  return work.results() * (work.node.Is("MaxUnpool") ? 1 : Work::Count(window.kernel));
}

Result<GlobalLpPool> GlobalLpPool::Parse(AttributeReader& read) { return GlobalLpPool{read.Count("p", 2)}; }

Result<Types> GlobalLpPool::Infer(const InferContext& context) const { return InferGlobalPool(context); }

void GlobalLpPool::Decompose(Builder& b) const {
  const Expr x = b.Op("Abs", {Widened(b, b.Input(0))});
  const auto power = static_cast<double>(p);
  const Expr sum = Reduced(b, "ReduceSum", b.Op("Pow", {x, Like(b, x, power)}), AxesBetween(2, b.RankOf(x)));
  OutputLikeInput(b, b.Op("Pow", {sum, Like(b, x, 1 / power)}));
}

namespace {

constexpr OpDef kOps[] = {
    Define<Pool>({.name = "AveragePool"}),
    Define<Conv>({.name = "Conv", .min_inputs = 2, .max_inputs = 3}),
    Define<ConvTranspose>({.name = "ConvTranspose", .min_inputs = 2, .max_inputs = 3}),
    {.name = "GlobalAveragePool", .infer = InferGlobalPool},
    Define<GlobalLpPool>({.name = "GlobalLpPool", .since_opset = 2}),
    {.name = "GlobalMaxPool", .infer = InferGlobalPool},
    Define<Pool>({.name = "LpPool", .since_opset = 2}),
    Define<Pool>({.name = "MaxPool", .max_outputs = 2}),
    Define<Pool>({.name = "MaxUnpool", .since_opset = 9, .min_inputs = 2, .max_inputs = 3, .value_inputs = Inputs(2)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
