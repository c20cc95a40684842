#include "graph/onnx/alignment.h"

#include <vector>

#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {

using ops::Builder;
using ops::Expr;

void Alignment::Start(Builder& b, Expr given_heads, int64_t layers, Expr keys, Candidates& found) {
  if (given_heads) {
    heads = ops::ReshapeTo(b, b.Cast(given_heads, DType::kInt64), {b.Extent(given_heads, 0), b.Ints({2})});
  } else {
    const Expr each = b.Extent(keys, 1);
    const Expr all = AlongAxis(b, UpTo(b, b.Op("Mul", {each, b.Int(layers)})), 0, 2);
    heads = b.Op("Concat", {b.Op("Div", {all, each}), b.Op("Mod", {all, each})}, {{"axis", 1}});
  }
  const Expr rows = b.Extent(found.tokens, 0);
  scores = b.Op("Expand", {b.Real(0), b.List({b.Ints({0}), rows, b.Extent(heads, 0), b.Extent(keys, 2)})});
  found.sources = b.Op("Expand", {b.Int(0), b.List({rows, b.Ints({0})})});
  found.ended_sources = b.Op("Expand", {b.Int(-1), b.Op("Shape", {found.ended_tokens})});
}

void Alignment::Record(Builder& b, std::span<const Expr> layers, Candidates& found) {
  std::vector<Expr> latest;  // Each is [1, heads, R, frames].
  for (const Expr layer : layers)
    latest.push_back(b.Transpose(b.Op("Gather", {layer, b.Ints({-1})}, {{"axis", 2}}), {2, 1, 0, 3}));
  const Expr kept = b.Cast(b.Op("GatherND", {b.List(latest), heads}), DType::kFloat32);
  scores = b.List({scores, b.Op("Unsqueeze", {b.Transpose(kept, {1, 0, 2}), b.Ints({0})})});
  found.sources = b.Op("Concat", {found.sources, AlongAxis(b, b.Positions(found.tokens, 0), 0, 2)}, {{"axis", 1}});
}

// A source of -1 picks a spare row of zeros.
Expr Alignment::Of(Builder& b, Expr sources) const {
  const Expr padded = Resized(b, scores, 1, Plus(b, b.Extent(scores, 1), 1));
  const Expr by_step = b.Transpose(Resized(b, sources, 2, b.Extent(scores, 0)), {2, 0, 1});
  const Expr picked = b.Op("GatherND", {padded, b.Op("Unsqueeze", {by_step, b.Ints({3})})}, {{"batch_dims", 1}});
  return b.Transpose(picked, {1, 2, 3, 0, 4});
}

}  // namespace upflow::onnx
