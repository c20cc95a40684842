#include "backends/ascend/primitives/decoding.h"

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/program/builder.h"
#include "graph/ops/axes.h"

namespace upflow::ascend {
namespace {

// A temporary that a call may overwrite.
Array Copied(const Array& x, CallTraits traits = {}) {
  Array y = x.builder->Temporary(x.dtype, x.dims);
  x.builder->Call(UF_ACLNN(InplaceCopy), {Out{y}, x}, traits);
  return y;
}

bool HasRotationCall(const Array& x) {
  constexpr int64_t kLongestHead = 895;
  const Builder& builder = *x.builder;
  return !builder.compiles() && builder.chip().series != Series::k310P &&
         builder.Has(UF_ACLNN(RotaryPositionEmbedding)) && Contains(kCubeFloats, x.dtype) && x.dims[3] <= kLongestHead;
}

bool HasRotationInPlace(const Array& x, const Rotation& rotation) {
  constexpr int64_t kOnlyHeadSize = 128;
  return !x.builder->compiles() && x.builder->Has(UF_ACLNN(ApplyRotaryPosEmb)) && Contains(kCubeFloats, x.dtype) &&
         !rotation.interleaved && x.dims[3] == kOnlyHeadSize && rotation.cos.dims[3] == kOnlyHeadSize;
}

Array RotateWholeHeads(const Array& x, const Rotation& rotation) {
  const auto& [cos, sin, interleaved] = rotation;
  if (HasRotationCall(x)) {
    const Extents dims = BroadcastDims(cos.dims, sin.dims);
    Array y = x.builder->Temporary(x.dtype, x.dims);
    x.builder->Call(UF_ACLNN(RotaryPositionEmbedding),
                    {x, Contiguous(Expand(cos, dims)), Contiguous(Expand(sin, dims)), int64_t{interleaved}, Out{y}});
    return y;
  }
  const int64_t size = x.dims[3];
  const int64_t distance = interleaved ? 1 : size / 2;
  const Array pairs = Reshape(x, {x.dims[0], x.dims[1], x.dims[2], size / (2 * distance), 2, distance});
  return x * cos + Reshape(Concat({-Slice(pairs, 4, 1, 1), Slice(pairs, 4, 0, 1)}, 4), x.dims) * sin;
}

// Rewrites all of the cache: each row takes the token of `update` that `tokens`, of [B, T], names, if there is one.
Array Blend(const Array& cache, const Array& update, const Array& tokens, int64_t axis) {
  const int64_t items = cache.dims[0];
  const int64_t count = update.dims[axis];
  const auto folded = [&](const Array& x) {
    const auto [before, rows, after] = ops::SplitAt(x.dims, axis);
    return Reshape(x, {items, before / items, rows, after});
  };
  const Array nearest = Clamp(tokens, 0, count - 1);
  Array fresh = folded(update);
  if (count > 1) {
    const Array firsts = AlongAxis(Iota(*cache.builder, items), 0, 2) * Like(tokens, count);
    const Array by_token = Reshape(SwapAxes(fresh, 1, 2), {items * count, fresh.dims[1], fresh.dims[3]});
    fresh = SwapAxes(Take(by_token, 0, nearest + firsts), 1, 2);
  }
  const Array is_new = Reshape(Equal(tokens, nearest), {items, 1, cache.dims[axis], 1});
  // The output may lie where the cache does, which only a plain copy is known to allow.
  return Copied(Reshape(Where(is_new, fresh, folded(cache)), cache.dims));
}

Array RowsFrom(const Array& starts, int64_t capacity) {
  return Iota(*starts.builder, capacity) - AlongAxis(Cast(starts, DType::kInt64), 0, 2);
}

}  // namespace

Array Rotate(const Array& x, const Rotation& rotation) {
  const int64_t turned = rotation.cos.dims[3];
  if (x.count() == 0 || turned == 0) return x;
  if (turned == x.dims[3]) return RotateWholeHeads(x, rotation);
  return Concat({RotateWholeHeads(Slice(x, 3, 0, turned), rotation), Slice(x, 3, turned, x.dims[3] - turned)}, 3);
}

std::pair<Array, Array> Rotate(const Array& query, const Array& key, const Array& both, const Rotation& rotation) {
  if (!HasRotationCall(query) && HasRotationInPlace(query, rotation) && key.count() > 0) {
    constexpr int64_t kBsnd = 1;
    std::pair turned(Copied(query), Copied(key));
    query.builder->Call(UF_ACLNN(ApplyRotaryPosEmb),
                        {Out{turned.first}, Out{turned.second}, rotation.cos, rotation.sin, kBsnd});
    return turned;
  }
  if (!both) return {Rotate(query, rotation), Rotate(key, rotation)};
  const Array turned = Rotate(both, rotation);
  return {Slice(turned, 2, 0, query.dims[2]), Slice(turned, 2, query.dims[2], key.dims[2])};
}

Array Append(const Array& cache, const Array& update, const Array& starts, int64_t axis, int64_t capacity) {
  Builder& builder = *cache.builder;
  Extents growth(cache.rank());
  growth[axis] = capacity - cache.dims[axis];
  const Array old = Pad(cache, Extents(cache.rank()), growth, 0);
  if (old.count() == 0) return builder.Temporary(old.dtype, old.dims);
  const bool has_call = builder.Has(UF_ACLNN(InplaceScatterUpdate)) && Contains(kCubeFloats | kI8 | kI32, cache.dtype);
  if (update.count() > 0 && !has_call) return Blend(old, update, RowsFrom(starts, capacity), axis);
  const bool is_temporary = growth[axis] > 0 && cache.count() > 0;
  Array y = is_temporary ? old : Copied(old, {.is_skipped_in_place = true});
  if (update.count() > 0) builder.Call(UF_ACLNN(InplaceScatterUpdate), {Out{y}, starts, update, axis});
  return y;
}

Array AppendCircularly(const Array& cache, const Array& update, const Array& starts, int64_t axis) {
  const Array rows = RowsFrom(starts, cache.dims[axis]);
  return Blend(cache, update, Remainder(rows, Like(rows, cache.dims[axis])), axis);
}

}  // namespace upflow::ascend
