#pragma once

// Operators that only move elements. Most are a change of strides, and copy nothing until their result is stored.

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

Result<Dims> BroadcastDims(const std::vector<Value>& values);
Value Broadcast(const Value& x, const Dims& dims);
Value Reshape(const Value& x, const Dims& dims);
// `x`, flattened, on one axis of a tensor of `rank` whose other extents are 1.
Value OnAxis(const Value& x, int64_t axis, int64_t rank);
Value Permute(const Value& x, const Dims& order);
Value MoveAxis(const Value& x, int64_t from, int64_t to);
Value Transpose(const Value& x);  // The last two axes.

// Bounds follow Python's rules, and the step may be negative.
Value Slice(const Value& x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
Value Flip(const Value& x, int64_t axis);
Value Concat(const std::vector<Value>& parts, int64_t axis);
Value Tile(const Value& x, const Dims& repeats);

// Slices of `x` at host-chosen positions along `axis`.
Value Take(const Value& x, int64_t axis, const Dims& positions);

enum class PadMode { kConstant, kReflect, kEdge, kWrap };
// Negative amounts crop. `fill` is read by kConstant only.
Value Pad(const Value& x, int64_t axis, int64_t before, int64_t after, PadMode mode, const Value& fill);

// 0, 1, ... as i64.
Value Iota(int64_t count);

// Between a matrix of 8- or 16-bit elements and its FRACTAL_NZ storage.
Dims FractalDims(const Dims& matrix, aclDataType type = ACL_FLOAT16);
Value ToFractal(const Value& matrix);
Value FromFractal(const Value& stored, const Dims& matrix);

}  // namespace upflow::emulator
