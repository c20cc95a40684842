#include "graph/onnx/ngrams.h"

#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {

using ops::Expr;

Expr WithoutRepeatedNgrams(ops::Builder& b, Expr scores, Expr tokens, int64_t size, float penalty) {
  tokens = b.Cast(tokens, DType::kInt64);
  const Expr count = b.Op("Max", {b.Op("Sub", {b.Extent(tokens, 1), b.Int(size - 1)}), b.Int(0)});
  const Expr starts = UpTo(b, count);
  const Expr offsets = UpTo(b, b.Op("Min", {b.Int(size - 1), b.Extent(tokens, 1)}));
  const auto at = [&](Expr places) { return b.Op("Gather", {tokens, places}, {{"axis", 1}}); };
  // [rows, runs, size - 1]: each earlier run without its last token, against the end of the row.
  const Expr agrees = b.Op("Equal", {at(b.Op("Add", {AlongAxis(b, starts, 0, 2), offsets})),
                                     b.Op("Unsqueeze", {at(b.Op("Add", {count, offsets})), b.Ints({1})})});
  const Expr repeats = b.Op("Squeeze", {b.Op("Equal", {CountSet(b, agrees, 2), b.Int(size - 1)}), b.Ints({2})});
  // The others go to a spare column.
  const Expr width = b.Extent(scores, 1);
  const Expr banned = b.Op("Where", {repeats, at(b.Op("Add", {starts, b.Int(size - 1)})), width});
  const Expr penalties = b.Op("Expand", {Like(b, scores, penalty), b.Op("Shape", {banned})});
  const Expr marked =
      b.Op("ScatterElements", {Resized(b, scores, 1, Plus(b, width, 1)), banned, penalties}, {{"axis", 1}});
  return b.Slice(marked, 1, b.Ints({0}), width);
}

}  // namespace upflow::onnx
