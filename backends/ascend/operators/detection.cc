#include <algorithm>

#include "backends/ascend/cann/aclnn_cv.h"
#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"
#include "graph/ops/movement/filter.h"

namespace upflow::ascend {
namespace {

// ONNX takes any two opposite corners, and CANN wants the lower one first.
Array WithOrderedCorners(const Array& boxes) {
  const Array first = Slice(boxes, 2, 0, 2);
  const Array second = Slice(boxes, 2, 2, 2);
  return Concat({Minimum(first, second), Maximum(first, second)}, 2);
}

// The rows that are in use, in their order, and then the others.
Array Compacted(const Array& rows, const Array& is_used) {
  Builder& builder = *rows.builder;
  const Array places = Cast(Iota(builder, is_used.count()), DType::kFloat32);
  const Array keys = Where(is_used, places, Like(places, is_used.count()));
  const Array order = builder.Temporary(DType::kInt64, keys.dims);
  builder.Call(UF_ACLNN(Sort), {keys, /*stable=*/false, /*dim=*/0, /*descending=*/false,
                                Out{builder.Temporary(keys.dtype, keys.dims)}, Out{order}});
  return Take(rows, 0, order);
}

Result<Array> NonMaxSuppression(const ops::NonMaxSuppression& suppression, const Op& op) {
  constexpr int64_t kMostExactInFloat32 = 1 << 24;
  Builder& builder = op.builder();
  if (builder.chip().series != Series::k310P) return Unsupported("CANN has NonMaxSuppression only for the 310P");
  for (const size_t input : {2, 3, 4}) {
    if (op.known(input) == nullptr || op.known(input)->count() != 1) {
      return Unsupported("aclnnNonMaxSuppression needs its limit and both thresholds as constants");
    }
  }
  const Array scores = op[1];
  const int64_t most = std::clamp<int64_t>(op.known(2)->IntAt(0), 0, scores.dims[2]);
  const int64_t room = scores.dims[0] * scores.dims[1] * most;
  const auto overlap = static_cast<float>(op.known(3)->DoubleAt(0));
  const auto least = static_cast<float>(op.known(4)->DoubleAt(0));
  const bool is_fraction = least >= 0 && least <= 1;
  // Phase 1 does not check all of this.
  if (room == 0 || room > kMostExactInFloat32 || !is_fraction) {
    return Unsupported("aclnnNonMaxSuppression needs some boxes, and a score threshold from 0 to 1");
  }
  const Array rows = builder.Temporary(DType::kInt32, {room, 3});
  builder.Call(UF_ACLNN(NonMaxSuppression),
               {suppression.has_centres_and_sizes ? op[0] : WithOrderedCorners(op[0]), scores, Extents{most},
                std::vector{overlap}, std::vector{least}, suppression.has_centres_and_sizes, Out{rows}});
  const Array is_used = LessOrEqual(Like(rows, 0), Flatten(Slice(rows, 1, 2, 1)));
  const Array selected = Dense(Cast(Compacted(rows, is_used), DType::kInt64));
  const Array found = builder.Temporary(DType::kInt64, {1, room});
  builder.Call(UF_ACLNN(NonzeroV2), {is_used, Out{found}});
  builder.SetOpenOutput({.value = op.node().output(0), .room = found, .rows = selected});
  return Array{};
}

constexpr Operator kOperators[] = {
    {.name = "NonMaxSuppression", .lower = Parsed<NonMaxSuppression>, .peeked_inputs = Inputs(2, 3, 4)},
};

}  // namespace

std::span<const Operator> DetectionOperators() { return kOperators; }

}  // namespace upflow::ascend
