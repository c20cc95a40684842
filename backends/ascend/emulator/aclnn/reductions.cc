// Reductions, scans and sorting.

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/math/indexing.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

// The input of an operator whose `dtype` argument names the type to work in.
Value Working(const Value& x, aclDataType type, const Value& out) {
  UF_EMU_REQUIRE(type == out.type(), "dtype is {}, but the output is {}", NameOf(type), out);
  return Cast(x, type);
}

// A whole-tensor reduction writes one element of any rank.
Status ReduceAll(Binary operation, const Value& x, const Output& out) {
  return out.Takes(Reshape(Reduce(operation, x, {}, false), out.dims()));
}

template <Binary kOperation>
Status Extreme(In self, Ints axes, bool keep_dims, Out out) {
  return out.Is(Reduce(kOperation, self, axes, keep_dims));
}

template <Binary kOperation>
Status Quantifier(In self, Ints axes, bool keep_dims, Out out) {
  return out.Takes(Reduce(kOperation, Cast(self, ACL_BOOL), axes, keep_dims));
}

template <bool kLargest>
Status Position(In self, int64_t axis, bool keep_dims, Out out) {
  UF_RETURN_IF_ERROR(RequireType("out", out, kIndices));
  return out.Takes(ArgExtreme(self, axis, kLargest, keep_dims));
}

Status Sorted(const Value& x, int64_t axis, bool descending, int64_t count, const Output& values,
              const Output& positions) {
  const Value order = SortedPositions(x, axis, descending, count);
  UF_RETURN_IF_ERROR(positions.Is(order));
  return values.Is(GatherElements(x, axis, order, /*allow_negative=*/false));
}

UF_ACLNN(aclnnReduceSum, kStandard, [](In self, Ints axes, bool keep_dims, aclDataType type, Out out) {
  return out.Is(Sum(Working(self, type, out), axes, keep_dims));
});
UF_ACLNN(aclnnMean, kNumbers, [](In self, Ints axes, bool keep_dims, aclDataType type, Out out) {
  return out.Is(Mean(Working(self, type, out), axes, keep_dims));
});
UF_ACLNN(aclnnMeanV2, kNumbers, [](In self, Ints axes, bool keep_dims, bool noop, Out out) {
  return out.Takes(noop && axes.empty() ? Value(self) : Mean(self, axes, keep_dims));
});
UF_ACLNN(aclnnAmax, kStandard, Extreme<Binary::kMax>);
UF_ACLNN(aclnnAmin, kStandard, Extreme<Binary::kMin>);
UF_ACLNN(aclnnMax, kStandard, [](In self, Out out) { return ReduceAll(Binary::kMax, self, out); });
UF_ACLNN(aclnnMin, kStandard, [](In self, Out out) { return ReduceAll(Binary::kMin, self, out); });
UF_ACLNN(aclnnMaxV2, kStandard, [](In self, Ints axes, bool keep_dims, bool noop, Out out) {
  return out.Is(noop && axes.empty() ? Value(self) : Reduce(Binary::kMax, self, axes, keep_dims));
});
UF_ACLNN(aclnnProd, kStandard, [](In self, aclDataType type, Out out) {
  return ReduceAll(Binary::kMultiply, Working(self, type, out), out);
});
UF_ACLNN(aclnnProdDim, kStandard, [](In self, int64_t axis, bool keep_dims, aclDataType type, Out out) {
  return out.Is(Reduce(Binary::kMultiply, Working(self, type, out), {axis}, keep_dims));
});
UF_ACLNN(aclnnLogSumExp, kStandard - "f64",
         [](In self, Ints axes, bool keep_dims, Out out) { return out.Takes(LogSumExp(self, axes, keep_dims)); });
UF_ACLNN(aclnnReduceLogSum, kCubeFloats, [](In self, Ints axes, bool keep_dims, bool noop, Out out) {
  return out.Is(noop && axes.empty() ? Value(self) : Log(Sum(self, axes, keep_dims)));
});
UF_ACLNN(aclnnNorm, kCubeFloats, [](In self, Scalar order, Ints axes, bool keep_dims, Out out) {
  return out.Takes(Norm(self, order.AsReal(), axes, keep_dims));
});
UF_ACLNN(aclnnLinalgVectorNorm, kCubeFloats,
         [](In self, Scalar order, Ints axes, bool keep_dims, aclDataType type, Out out) {
           return out.Is(Norm(Working(self, type, out), order.AsReal(), axes, keep_dims));
         });
UF_ACLNN(aclnnAll, kStandard, Quantifier<Binary::kMultiply>);
UF_ACLNN(aclnnAny, kStandard, Quantifier<Binary::kAdd>);
UF_ACLNN(aclnnArgMax, kNumbers, Position<true>);
UF_ACLNN(aclnnArgMin, kNumbers, Position<false>);
UF_ACLNN(aclnnCumsum, kNumbers, [](In self, int64_t axis, aclDataType type, Out out) {
  return out.Is(CumSum(Working(self, type, out), axis, false, false));
});
UF_ACLNN(aclnnCumsumV2, kNumbers, [](In self, int64_t axis, bool exclusive, bool reverse, Out out) {
  return out.Is(CumSum(self, axis, exclusive, reverse));
});
UF_ACLNN(aclnnSort, kAllTypes - "f64",
         [](In self, bool /*stable*/, int64_t axis, bool descending, Out values, Out positions) {
           return Sorted(self, axis, descending, self.dim(axis), values, positions);
         });

UF_ACLNN(aclnnTopk, kNumbers,
         [](In self, int64_t k, int64_t axis, bool largest, bool sorted, Out values, Out positions) {
           UF_RETURN_IF_ERROR(RequireRank("self", self, 1, 8));
           UF_EMU_REQUIRE(sorted, "sorted must be true");
           return Sorted(self, axis, largest, k, values, positions);
         });

UF_ACLNN(aclnnGlobalAveragePool, kFloats, [](In self, Out out) {
  UF_RETURN_IF_ERROR(RequireRank("self", self, 4, 8));
  return out.Is(Mean(self, AxesFrom(2, self), true));
});

UF_ACLNN(aclnnGlobalMaxPool, kFloats - "bf16", [](In self, Out out) {
  UF_RETURN_IF_ERROR(RequireRank("self", self, 4, 8));
  return out.Is(Reduce(Binary::kMax, self, AxesFrom(2, self), true));
});

}  // namespace
}  // namespace upflow::emulator
