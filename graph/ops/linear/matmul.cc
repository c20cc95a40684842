#include "graph/ops/linear/matmul.h"

#include <algorithm>

namespace upflow::ops {
namespace {

template <class Extent>
std::vector<Extent> BatchOf(std::span<const Extent> dims) {
  return {dims.begin(), dims.end() - std::min<size_t>(dims.size(), 2)};
}

constexpr DTypeSet kFactors = kFloats | kIndices | DTypes(DType::kUint32, DType::kUint64);

Result<Types> InferDet(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  const Type& matrices = context.input(0);
  if (!matrices.shape) return Single(matrices.dtype);
  const auto rows = matrices.shape->end() - 2;
  UF_RETURN_IF_ERROR(context.Unify(rows[0], rows[1], "the rows and columns of a square matrix").status());
  return Single(matrices.dtype, Shape(matrices.shape->begin(), rows));
}

Result<Types> InferInverse(const InferContext& context) {
  UF_RETURN_IF_ERROR(InferDet(context).status());
  return LikeInput(context);
}

double FlopsOfDet(const Work& work) { return Work::Count(work.inputs[0]) * work.inputs[0].back(); }

Result<Types> InferMatMul(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFactors));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 1));
  return Single(context.input(0).dtype, std::move(shape));
}

}  // namespace

MatMulGeometry MatMulGeometry::Of(ExtentsView a, ExtentsView b) {
  MatMulGeometry geometry{.m = a.size() > 1 ? a[a.size() - 2] : 1, .k = a.back(), .n = b.size() > 1 ? b.back() : 1};
  geometry.batch = *StaticExtents(*BroadcastShapes(ShapeOf(BatchOf(a)), ShapeOf(BatchOf(b))));
  geometry.a_strides = BroadcastStrides(BatchOf(a), geometry.batch);
  geometry.b_strides = BroadcastStrides(BatchOf(b), geometry.batch);
  for (int64_t& stride : geometry.a_strides) stride *= geometry.m * geometry.k;
  for (int64_t& stride : geometry.b_strides) stride *= geometry.k * geometry.n;
  return geometry;
}

Result<std::optional<Shape>> MatMulShape(const InferContext& context, size_t a, size_t b) {
  UF_RETURN_IF_ERROR(RequireRank(context, a, 1, kAnyRank));
  UF_RETURN_IF_ERROR(RequireRank(context, b, 1, kAnyRank));
  if (!context.input(a).shape || !context.input(b).shape) return std::nullopt;
  const Shape& left = *context.input(a).shape;
  const Shape& right = *context.input(b).shape;
  const Dim& rows = right[right.size() > 1 ? right.size() - 2 : 0];
  UF_RETURN_IF_ERROR(context.Unify(left.back(), rows, "the inner extents").status().In("{} times {}", left, right));
  UF_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(BatchOf<Dim>(left), BatchOf<Dim>(right)).In("the batches"));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  return shape;
}

double MatMulFlops(const Work& work) { return 2 * work.results() * work.inputs[0].back(); }

Result<Gemm> Gemm::Parse(AttributeReader& read) {
  return Gemm{read.Float("alpha", 1), read.Float("beta", 1), read.Flag("transA"), read.Flag("transB")};
}

double Gemm::Flops(const Work& work) const { return 2 * Work::Count(work.inputs[0]) * work.output.back(); }

Result<Types> Gemm::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFactors));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 2));
  const Type& a = context.input(0);
  const Type& b = context.input(1);
  if (!AllRanked(context)) return Single(a.dtype, UnknownShape(context, 2));
  const Result<Dim> inner = context.Unify(a[transpose_a ? 0 : 1], b[transpose_b ? 1 : 0], "the inner extents");
  UF_RETURN_IF_ERROR(inner.status().In("{} times {}", *a.shape, *b.shape));
  Shape shape = {a[transpose_a ? 1 : 0], b[transpose_b ? 0 : 1]};
  if (context.has_input(2)) UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(2).shape, shape, "C"));
  return Single(a.dtype, std::move(shape));
}

namespace {

constexpr OpDef kOps[] = {
    {.name = "Det", .since_opset = 11, .infer = InferDet, .flops = FlopsOfDet},
    Define<Gemm>({.name = "Gemm", .since_opset = 7, .min_inputs = 2, .max_inputs = 3}),
    {.name = "Inverse", .domain = "com.microsoft", .infer = InferInverse, .flops = FlopsOfDet},
    {.name = "MatMul", .min_inputs = 2, .max_inputs = 2, .infer = InferMatMul, .flops = MatMulFlops},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
