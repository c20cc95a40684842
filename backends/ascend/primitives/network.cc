#include "backends/ascend/primitives/network.h"

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/program/builder.h"

namespace upflow::ascend {
namespace {

constexpr int64_t kMaxMatMulRank = 6;

Extents BatchOf(const Array& x) { return {x.dims.begin(), x.dims.end() - 2}; }
int64_t Rows(const Array& x, bool transposed) { return x.dims[x.rank() - (transposed ? 1 : 2)]; }
int64_t Columns(const Array& x, bool transposed) { return Rows(x, !transposed); }
Array Transposed(const Array& x, bool yes) { return yes ? SwapAxes(x, x.rank() - 2, x.rank() - 1) : x; }

Extents WithMatrix(Extents batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Array WithOneBatchAxis(const Array& x, const Extents& batch) {
  const int64_t rows = Rows(x, false);
  const int64_t columns = Columns(x, false);
  return Reshape(Expand(x, WithMatrix(batch, rows, columns)), {CountOf(batch), rows, columns});
}

void CompiledMatMul(const Array& a, const Array& b, const MatMulOptions& options, const Array& y) {
  const bool is_batched = y.rank() > 2;
  CompiledCall call{is_batched ? "BatchMatMulV2" : "MatMulV2",
                    {Dense(WithRank(a, y.rank())), Dense(WithRank(b, y.rank()))},
                    {y},
                    {{is_batched ? "adj_x1" : "transpose_x1", options.transpose_a},
                     {is_batched ? "adj_x2" : "transpose_x2", options.transpose_b}}};
  if (options.bias) call.inputs.emplace_back(Dense(Flatten(options.bias)));
  a.builder->Call(std::move(call));
}

Array Normalized(const AclnnFunction& prebuilt, const char* compiled, const Array& x, int64_t axis) {
  Array y = x.builder->Temporary(x.dtype, x.dims);
  if (x.builder->compiles()) {
    x.builder->Call({compiled, {Dense(x)}, {y}, {{"axes", Extents{axis}}}});
  } else {
    x.builder->Call(prebuilt, {x, axis, Out{y}});
  }
  return y;
}

}  // namespace

int64_t CubeMath(const Array& operand) {
  Builder& builder = *operand.builder;
  if (!Contains(kCubeFloats, operand.dtype)) {
    builder.Fail(Unsupported("the matrix unit takes float32, float16 and bfloat16, not {}", operand.dtype));
  }
  if (operand.dtype != DType::kFloat32) return cann::kCubeKeepType;
  if (builder.precision() == Precision::kFp16) return cann::kCubeUseFloat16;
  if (!builder.chip().has_float32_cube) {
    builder.Fail(
        Unsupported("the {} multiplies float32 matrices only as float16, which the option precision=fp16 allows",
                    builder.chip().name));
  }
  return builder.precision() == Precision::kHf32 ? cann::kCubeUseHf32 : cann::kCubeKeepType;
}

Array Image(const Array& x) {
  if (x.is_blocked()) {
    if (x.builder->compiles() && x.groups > 1) x.builder->Fail(Unsupported("Conv2D takes no groups in FRACTAL_Z"));
    return x;
  }
  Array image = x.builder->compiles() ? Dense(x) : Contiguous(x);
  image.format = x.rank() == 3 ? ACL_FORMAT_NCL : x.rank() == 4 ? ACL_FORMAT_NCHW : ACL_FORMAT_NCDHW;
  return image;
}

Array AsPlane(const Array& x) { return x.rank() == 3 ? Reshape(x, {x.dims[0], x.dims[1], 1, x.dims[2]}) : x; }

Array MatMul(const Array& a, const Array& b, const MatMulOptions& options) {
  Builder& builder = *a.builder;
  const int64_t math = CubeMath(a);
  const int64_t depth = Columns(a, options.transpose_a);
  const Extents batch = BroadcastDims(BatchOf(a), BatchOf(b));
  const Extents dims = WithMatrix(batch, Rows(a, options.transpose_a), Columns(b, options.transpose_b));
  if (depth == 0) return options.bias ? Expand(Flatten(options.bias), dims) : Full(builder, a.dtype, dims, 0);
  if (a.rank() > 2 && b.rank() == 2) {
    const Array rows = Reshape(Transposed(a, options.transpose_a), {a.count() / depth, depth});
    return Reshape(MatMul(rows, b, {.transpose_b = options.transpose_b, .bias = options.bias}), dims);
  }
  if (std::ssize(dims) > kMaxMatMulRank) {
    return Reshape(MatMul(WithOneBatchAxis(a, batch), WithOneBatchAxis(b, batch), options), dims);
  }
  Array y = builder.Temporary(a.dtype, dims);
  if (builder.compiles()) {
    CompiledMatMul(a, b, options, y);
    return y;
  }
  const Array left = Transposed(a, options.transpose_a);
  const Array right = Transposed(b, options.transpose_b);
  // Where FRACTAL_NZ has no call of its own, the plain ones for matrices take it.
  const auto for_blocks = [&](const AclnnFunction& own, const AclnnFunction& plain) {
    return b.is_blocked() && builder.Has(own) ? own : plain;
  };
  if (options.bias) {
    builder.Call(for_blocks(UF_ACLNN(AddmmWeightNz), UF_ACLNN(Addmm)),
                 {Flatten(options.bias), left, right, Number{1}, Number{1}, Out{y}, math});
  } else {
    builder.Call(for_blocks(UF_ACLNN(MatmulWeightNz), b.is_blocked() ? UF_ACLNN(Mm) : UF_ACLNN(Matmul)),
                 {left, right, Out{y}, math});
  }
  return y;
}

Array AsLeftMatrix(const Array& x) { return WithRank(x, 2); }
Array AsRightMatrix(const Array& x) { return x.rank() == 1 ? AlongAxis(x, 0, 2) : x; }

Array Softmax(const Array& x, int64_t axis) { return Normalized(UF_ACLNN(Softmax), "SoftmaxV2", x, axis); }
Array LogSoftmax(const Array& x, int64_t axis) { return Normalized(UF_ACLNN(LogSoftmax), "LogSoftmaxV2", x, axis); }

Array LayerNorm(const Array& x, const Array& scale, const Array& bias, float epsilon) {
  Builder& builder = *x.builder;
  Array y = builder.Temporary(x.dtype, x.dims);
  if (!builder.compiles()) {
    builder.Call(UF_ACLNN(LayerNorm), {x, scale.dims, scale, bias, epsilon, Out{y}, Array{}, Array{}});
    return y;
  }
  const int64_t axis = x.rank() - scale.rank();
  Extents statistics = x.dims;
  std::fill(statistics.begin() + axis, statistics.end(), 1);
  builder.Call({"LayerNormV3",
                {Dense(x), Dense(scale), Dense(bias ? bias : Full(builder, x.dtype, scale.dims, 0))},
                {y, builder.Temporary(x.dtype, statistics), builder.Temporary(x.dtype, statistics)},
                {{"begin_norm_axis", axis}, {"begin_params_axis", axis}, {"epsilon", epsilon}}});
  return y;
}

}  // namespace upflow::ascend
