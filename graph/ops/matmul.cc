#include "graph/ops/matmul.h"

#include <algorithm>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

template <class Extent>
std::vector<Extent> BatchOf(std::span<const Extent> dims) {
  return {dims.begin(), dims.end() - std::min<size_t>(dims.size(), 2)};
}

}  // namespace

Result<Gemm> Gemm::Parse(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(const float alpha, attributes.Float("alpha", 1));
  UF_ASSIGN_OR_RETURN(const float beta, attributes.Float("beta", 1));
  UF_ASSIGN_OR_RETURN(const bool transpose_a, attributes.Flag("transA", false));
  UF_ASSIGN_OR_RETURN(const bool transpose_b, attributes.Flag("transB", false));
  return Gemm{alpha, beta, transpose_a, transpose_b};
}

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

namespace {

constexpr DTypeSet kFactors = kFloats | kIndices | DTypes(DType::kUint32, DType::kUint64);

Result<Types> InferMatMul(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFactors));
  UF_ASSIGN_OR_RETURN(std::optional<Shape> shape, MatMulShape(context, 0, 1));
  return Single(context.input(0).dtype, std::move(shape));
}

Result<Types> InferGemm(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Gemm op, Gemm::Parse(context.attributes()));
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFactors));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 2));
  const Type& a = context.input(0);
  const Type& b = context.input(1);
  if (!AllRanked(context)) return Single(a.dtype, UnknownShape(context, 2));
  const Result<Dim> inner = context.Unify(a[op.transpose_a ? 0 : 1], b[op.transpose_b ? 1 : 0], "the inner extents");
  UF_RETURN_IF_ERROR(inner.status().In("{} times {}", *a.shape, *b.shape));
  Shape shape = {a[op.transpose_a ? 1 : 0], b[op.transpose_b ? 0 : 1]};
  if (context.has_input(2)) UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(2).shape, shape, "C"));
  return Single(a.dtype, std::move(shape));
}

constexpr OpDef kOps[] = {
    {.name = "Gemm", .since_opset = 7, .min_inputs = 2, .max_inputs = 3, .infer = InferGemm},
    {.name = "MatMul", .min_inputs = 2, .max_inputs = 2, .infer = InferMatMul},
};

}  // namespace

std::span<const OpDef> MatMulOps() { return kOps; }

}  // namespace upflow::ops
