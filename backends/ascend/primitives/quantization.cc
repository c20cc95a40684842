#include "backends/ascend/primitives/quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/primitives/network.h"

namespace upflow::ascend {
namespace {

bool HasQuantizeCall(const Array& x, const Array& zero_point, DType dtype) {
  const Builder& builder = *x.builder;
  return !builder.compiles() && builder.Has(UF_ACLNN(Quantize)) && builder.chip().series != Series::k310P &&
         Contains(kI8 | kU8, dtype) && (!zero_point || zero_point.count() == 1);
}

// A row-major matrix of [K, N] from one of [N, K] in FRACTAL_NZ.
Array Unblocked(Array b) {
  constexpr int64_t kRows = 16;
  constexpr int64_t kBytes = 32;
  const int64_t columns = b.dims[0];
  const int64_t depth = b.dims[1];
  b.format = ACL_FORMAT_ND;
  b.dims = {(depth + kBytes - 1) / kBytes, (columns + kRows - 1) / kRows * kRows, kBytes};
  b.strides = RowMajorStrides(b.dims);
  const Array padded = Reshape(SwapAxes(b, 1, 2), {b.dims[0] * kBytes, b.dims[1]});
  return Slice(Slice(padded, 0, 0, depth), 1, 0, columns);
}

// For a chip or a shape that the integer call refuses: floats sum products of bytes exactly if there are few enough.
Array ExactMatMul(const Array& left, const Array& right) {
  constexpr int64_t kExactDepth = (1 << 24) / (128 * 128);
  const int64_t depth = left.dims.back();
  Array sums;
  for (int64_t start = 0; start < std::max<int64_t>(depth, 1); start += kExactDepth) {
    const int64_t count = std::min(kExactDepth, depth - start);
    const Array part = MatMul(Slice(left, left.rank() - 1, start, count), Slice(right, right.rank() - 2, start, count));
    sums = sums ? sums + Cast(part, DType::kInt32) : Cast(part, DType::kInt32);
  }
  return sums;
}

// As aclnnTransQuantParamV2 would encode a power of two.
int64_t ScaleCode(double scale) {
  return int64_t{std::bit_cast<int32_t>(static_cast<float>(scale))} | int64_t{1} << 46;
}

}  // namespace

Array Quantize(const Array& x, const Array& scale, const Array& zero_point, DType dtype) {
  const bool has_call = HasQuantizeCall(x, zero_point, dtype);
  // The call rounds after it has added the zero point, which would move ties.
  const bool divides = has_call && !zero_point && (!scale || scale.count() == 1);
  const Array steps = divides ? x : Round(scale ? x / scale : x);
  if (!has_call) {
    return Cast(Clamp(zero_point ? steps + Cast(zero_point, x.dtype) : steps, Lowest(dtype), Highest(dtype)), dtype);
  }
  Array y = x.builder->Temporary(dtype, steps.dims);
  x.builder->Call(UF_ACLNN(Quantize), {WithRank(steps, 1), Flatten(divides && scale ? scale : Like(x, 1)),
                                       zero_point ? Flatten(zero_point) : zero_point, int64_t{AclTypeOf(dtype)},
                                       int64_t{0}, Out{WithRank(y, 1)}});
  return y;
}

Array ToSignedBytes(const Array& x) {
  const Array bytes = Bitcast(x, DType::kInt8);
  return x.dtype == DType::kUint8 ? bytes + Like(bytes, -128) : bytes;
}

Sums Sums::Plus(const Array& integers) const {
  return {values + (IsFloat(values.dtype) ? Cast(integers, values.dtype) * (1 / unit) : integers), unit};
}

Sums IntegerMatMul(const Array& a, const Array& b, const Array& bias, double bound) {
  constexpr double kLargestHalf = 65504;
  constexpr int64_t kMaxRank = 6;
  Builder& builder = *a.builder;
  const bool is_blocked = b.format == ACL_FORMAT_FRACTAL_NZ;
  const bool has_call = builder.Has(UF_ACLNN(QuantMatmulV3)) && a.count() > 0 && b.count() > 0 &&
                        std::max(a.rank(), b.rank()) <= kMaxRank;
  const bool may_narrow = builder.precision() == Precision::kFp16;
  const bool is_exact =
      has_call ? builder.chip().series != Series::k310P : builder.chip().has_float32_cube && !may_narrow;
  if (!is_exact && !may_narrow) {
    builder.Fail(
        Unsupported("the {} gives the sums of an integer product only as float16, which the option "
                    "precision=fp16 allows",
                    builder.chip().name));
  }
  const double unit = is_exact ? 1 : std::exp2(std::ceil(std::log2(std::max(bound / kLargestHalf, 1.0))));
  if (!has_call) {
    const Array left = Cast(a, DType::kFloat32);
    const Array right = Cast(is_blocked ? Unblocked(b) : b, DType::kFloat32);
    const Sums sums{is_exact ? ExactMatMul(left, right) : MatMul(left * (1 / unit), right), unit};
    return bias ? sums.Plus(bias) : sums;
  }
  Extents dims = BroadcastDims({a.dims.begin(), a.dims.end() - 2}, {b.dims.begin(), b.dims.end() - 2});
  dims.insert(dims.end(), {a.dims[a.rank() - 2], is_blocked ? b.dims[0] : b.dims.back()});
  const Array y = builder.Temporary(is_exact ? DType::kInt32 : DType::kFloat16, dims);
  const Array scale =
      is_exact ? builder.Constant(DType::kFloat32, 1) : builder.Constant(DType::kInt64, ScaleCode(1 / unit));
  builder.Call(UF_ACLNN(QuantMatmulV3),
               {Contiguous(a), Contiguous(b), Flatten(scale), Array{}, bias, /*transposeX1=*/false,
                /*transposeX2=*/is_blocked, Out{y}});
  return {Widened(y), unit};
}

}  // namespace upflow::ascend
