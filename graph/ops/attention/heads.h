#pragma once

// What attention's operators are written with. In all of this folder B is the batch, H the heads, S the queries, T the
// keys, and D and E the sizes of a head of keys and of values.

#include <cstdint>
#include <vector>

#include "graph/ops/builder.h"

namespace upflow::ops {

// A Reshape in which an extent of zero is one, and not a copy of the input's.
Expr ReshapeTo(Builder& b, Expr x, const std::vector<Expr>& extents);
// [B, S, H * D] to [B, S, H, D], and back.
Expr SplitHeads(Builder& b, Expr x, int64_t heads);
Expr MergeHeads(Builder& b, Expr x);
// Between [B, S, H, D] and [B, H, S, D].
Expr SwapHeadsAndTokens(Builder& b, Expr x);

// Pads or crops the end of an axis to `extent`, a list of one. Passes on what is absent.
Expr Resized(Builder& b, Expr x, int64_t axis, Expr extent, double fill = 0);
// [B, S]: each item's start, and the positions that follow it, one for each token of `x`, which is [B, S, ...].
Expr PositionsFrom(Builder& b, Expr starts, Expr x);
// Whether any flag along an axis is set. The axis stays.
Expr Any(Builder& b, Expr flags, int64_t axis);
// Either may be absent.
Expr AndIfPresent(Builder& b, Expr x, Expr y);

}  // namespace upflow::ops
