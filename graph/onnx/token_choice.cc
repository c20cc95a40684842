#include "graph/onnx/token_choice.h"

#include <cmath>

#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

using ops::Builder;
using ops::Expr;
using Exprs = std::vector<Expr>;

Expr Picked(Builder& b, Expr rows, Expr columns) { return b.Op("GatherElements", {rows, columns}, {{"axis", 1}}); }
Expr SideBySide(Builder& b, Expr left, Expr right) { return b.Op("Concat", {left, right}, {{"axis", 1}}); }

// [R, 1], in [0, 1): SplitMix64's hash of the seed, the step and the row. So a seed gives the same in each run.
Expr Uniform(Builder& b, Expr seed, Expr tokens) {
  const auto word = [&](uint64_t value) { return b.Cast(b.Int(static_cast<int64_t>(value)), DType::kUint64); };
  const auto shifted = [&](Expr x, uint64_t bits) {
    return b.Op("BitShift", {x, word(bits)}, {{"direction", "RIGHT"}});
  };
  const auto mixed = [&](Expr x, uint64_t bits) { return b.Op("BitwiseXor", {x, shifted(x, bits)}); };
  Expr x = word(0);
  for (const Expr term : {seed, b.Extent(tokens, 1), AlongAxis(b, b.Positions(tokens, 0), 0, 2)}) {
    x = b.Op("Add", {x, b.Op("Mul", {b.Cast(Plus(b, term, 1), DType::kUint64), word(0x9e3779b97f4a7c15)})});
    x = b.Op("Mul", {mixed(x, 30), word(0xbf58476d1ce4e5b9)});
    x = mixed(b.Op("Mul", {mixed(x, 27), word(0x94d049bb133111eb)}), 31);
  }
  return Times(b, b.Cast(b.Cast(shifted(x, 40), DType::kInt64), DType::kFloat32), 0x1p-24);
}

Expr Sample(Builder& b, const TokenChoice& choice, Expr scores, Expr tokens) {
  const Exprs sorted = b.OpWithOutputs("TopK", {scores, b.Extent(scores, 1)}, 2);
  const Expr before = b.Op("CumSum", {b.Op("Softmax", {sorted[0]}), b.Int(1)}, {{"exclusive", 1}});
  const Expr is_kept = b.Op("Or", {b.Op("Less", {before, b.Real(choice.kept_probability)}),
                                   b.Op("Less", {b.Positions(scores, 1), b.Int(choice.fewest_kept)})});
  const Expr kept = b.Op("Softmax", {b.Op("Where", {is_kept, sorted[0], b.Real(choice.dropped_score)})});
  const Expr sums = b.Op("CumSum", {kept, b.Int(1)});
  const Expr target = b.Op("Mul", {Uniform(b, choice.seed, tokens), Reduced(b, "ReduceMax", sums, {1})});
  return Picked(b, sorted[1], CountSet(b, b.Op("Less", {sums, target}), 1));
}

Expr PerLength(Builder& b, const TokenChoice& choice, Expr sums, Expr tokens) {
  return b.Op("Div", {sums, b.Op("Pow", {b.Cast(b.Extent(tokens, 1), DType::kFloat32), choice.length_penalty})});
}

// Offers `rows` of the tokens, [B, K], as sequences that have ended, where `ends` is set. Of equals, the older stays.
void End(Builder& b, const TokenChoice& choice, Expr rows, Expr sums, Expr ends, Candidates& found) {
  const Expr scores = b.Op("Where", {b.Op("And", {ends, b.Op("Not", {found.is_done})}),
                                     PerLength(b, choice, sums, found.tokens), b.Real(-HUGE_VAL)});
  const Exprs best = b.OpWithOutputs("TopK", {SideBySide(b, found.ended_scores, scores), b.Extent(found.sums, 1)}, 2);
  found.ended_scores = best[0];
  const auto keep_best = [&](Expr& ended, Expr live, int64_t padding) {
    const Expr offered = Resized(b, b.Op("Gather", {live, rows}), 2, b.Extent(ended, 2), static_cast<double>(padding));
    ended = b.Op("GatherND", {SideBySide(b, ended, offered), b.Op("Unsqueeze", {best[1], b.Ints({2})})},
                 {{"batch_dims", 1}});
  };
  keep_best(found.ended_tokens, found.tokens, choice.pad_token);
  if (found.sources) keep_best(found.ended_sources, found.sources, -1);
}

// Of the 2 K best continuations, at most K end a sequence. Those among the first K count, and K others go on.
Expr ExtendBeams(Builder& b, const TokenChoice& choice, Expr scores, Candidates& found) {
  const Expr beams = b.Extent(found.sums, 1);
  const Expr vocabulary = b.Extent(scores, 1);
  const Expr all = b.Op("Add", {ops::ReshapeTo(b, scores, {b.Op("Shape", {found.sums}), vocabulary}),
                                b.Op("Unsqueeze", {found.sums, b.Ints({2})})});
  if (found.history) found.history = b.List({found.history, b.Op("Unsqueeze", {all, b.Ints({0})})});
  const Expr count = Times(b, beams, 2);
  const Exprs best = b.OpWithOutputs("TopK", {b.Op("Flatten", {all}), count}, 2);
  const Expr tokens = b.Op("Mod", {best[1], vocabulary});
  const Expr first_rows = AlongAxis(b, b.Op("Mul", {b.Positions(found.sums, 0), beams}), 0, 2);
  const Expr rows = b.Op("Add", {first_rows, b.Op("Div", {best[1], vocabulary})});
  const Expr ends = b.Op("Equal", {tokens, b.Int(choice.end_token)});
  const auto leading = [&](Expr x, Expr width) { return b.Slice(x, 1, b.Ints({0}), width); };
  End(b, choice, leading(rows, beams), leading(best[0], beams), leading(ends, beams), found);

  const Expr worst = Reduced(b, "ReduceMin", found.ended_scores, {1});
  Expr is_done = b.Op("Greater", {worst, b.Real(-HUGE_VAL)});
  if (!choice.stops_early) {
    const Expr hope = PerLength(b, choice, leading(best[0], b.Ints({1})), found.tokens);
    is_done = b.Op("And", {is_done, b.Op("GreaterOrEqual", {worst, hope})});
  }
  found.is_done = b.Op("Or", {found.is_done, is_done});

  const Expr order = b.Op("Add", {UpTo(b, count), b.Op("Where", {ends, count, b.Int(0)})});
  const Expr going_on = b.OpWithOutputs("TopK", {order, beams}, 2, {{"largest", 0}})[1];
  const auto as_column = [&](Expr x) {
    return ops::ReshapeTo(b, Picked(b, x, going_on), {b.Extent(found.tokens, 0), b.Ints({1})});
  };
  const Expr parents = b.Reshape(as_column(rows), {-1});
  found.sums = Picked(b, best[0], going_on);
  found.tokens = SideBySide(b, b.Op("Gather", {found.tokens, parents}), as_column(tokens));
  if (found.sources) found.sources = b.Op("Gather", {found.sources, parents});
  return parents;
}

}  // namespace

Expr TokenChoice::Extend(Builder& b, Expr scores, Candidates& found) const {
  if (method == Method::kBeams) return ExtendBeams(b, *this, scores, found);
  const Expr next =
      method == Method::kSampling ? Sample(b, *this, scores, found.tokens) : b.Op("ArgMax", {scores}, {{"axis", 1}});
  found.is_done = b.Op("Or", {found.is_done, b.Op("Equal", {next, b.Int(end_token)})});
  found.tokens = SideBySide(b, found.tokens, b.Op("Where", {found.is_done, b.Int(pad_token), next}));
  return {};
}

void TokenChoice::EndBeams(Builder& b, Candidates& found) const {
  const Expr rows = ReshapedTo(b, b.Positions(found.tokens, 0), b.Op("Shape", {found.sums}));
  End(b, *this, rows, found.sums, b.Op("Not", {found.is_done}), found);
}

}  // namespace upflow::onnx
