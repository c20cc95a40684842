// ONNX Runtime's operators for models with hyper-connections, whose residual is C streams of H features. A tensor of
// streams is [..., C, H], or [..., C * H] if the attribute "num_branches" gives C.

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

// Input 0 as [..., C, H], widened.
Expr Streams(BodyWriter& b) {
  const Expr x = Widened(b, b.Input(0));
  if (b.read().Int("num_branches", 0) == 0) return x;
  const Expr count = b.Ints({b.read().Count("num_branches")});
  return ops::ReshapeTo(b, x, {b.Op("Shape", {x}, {{"end", -1}}), count, b.Op("Div", {b.Extent(x, -1), count})});
}

void OutputStreams(BodyWriter& b, Expr y) { OutputLikeInput(b, ReshapedTo(b, y, b.Op("Shape", {b.Input(0)}))); }

// An input with a gate for each stream or for each feature, as [..., C, 1 or H].
Expr Gates(BodyWriter& b, size_t input, Expr streams) {
  const Expr gates = Widened(b, b.Input(input));
  if (b.RankOf(gates) == b.RankOf(streams)) return gates;
  const Expr count = b.Extent(streams, -2);
  return ops::ReshapeTo(b, gates,
                        {b.Op("Shape", {gates}, {{"end", -1}}), count, b.Op("Div", {b.Extent(gates, -1), count})});
}

// The scale is optional, and may be the same for all streams.
Expr Normalized(BodyWriter& b, Expr streams, Expr scale) {
  const Expr mean_square = Reduced(b, "ReduceMean", b.Op("Mul", {streams, streams}), {-1});
  const Expr y = b.Op("Div", {streams, b.Op("Sqrt", {Plus(b, mean_square, b.read().Float("epsilon", 1e-5F))})});
  if (!scale) return y;
  return b.Op("Mul", {y, b.Op("Reshape", {Widened(b, scale), b.List({b.Ints({-1}), b.Extent(streams, -1)})})});
}

void TranslateBranchwiseRmsNorm(BodyWriter& b) { OutputStreams(b, Normalized(b, Streams(b), b.OptionalInput(1))); }

void TranslatePreMix(BodyWriter& b) {
  const Expr streams = Streams(b);
  const Expr sum = b.Op("ReduceSum", {b.Op("Mul", {streams, Gates(b, 1, streams)}), b.Ints({-2})}, {{"keepdims", 0}});
  OutputLikeInput(b, Times(b, sum, b.read().Float("reduction_scale", 1)));
}

void TranslatePostMix(BodyWriter& b) {
  Expr streams = Streams(b);
  const Expr added = b.Op("Mul", {Gates(b, 2, streams), b.Op("Unsqueeze", {Widened(b, b.Input(1)), b.Ints({-2})})});
  if (b.has_input(3)) streams = b.Op("Einsum", {Widened(b, b.Input(3)), streams}, {{"equation", "...ck,...ch->...kh"}});
  OutputStreams(b, b.Op("Add", {streams, added}));
}

// Each stream takes as much of a remembered value as its key and query agree.
void TranslateEngramGate(BodyWriter& b) {
  const Expr key = Normalized(b, Widened(b, b.Input(0)), b.Input(3));
  const Expr query = Normalized(b, Widened(b, b.Input(1)), b.Input(4));
  const Expr dot = b.Op("Div", {Reduced(b, "ReduceSum", b.Op("Mul", {key, query}), {-1}),
                                b.Op("Sqrt", {b.Cast(b.Extent(key, -1), b.dtype(key))})});
  const Expr root = b.Op("Sqrt", {b.Op("Max", {b.Op("Abs", {dot}), Like(b, dot, 1e-6)})});
  const Expr gate = b.Op("Sigmoid", {b.Op("Mul", {b.Op("Sign", {dot}), root})});
  const Expr y = b.Op("Mul", {gate, b.Op("Unsqueeze", {Widened(b, b.Input(2)), b.Ints({-2})})});
  OutputLikeInput(b, y);
  b.IgnoreInputs({5});
  if (b.wants_output(1)) b.Output(1, b.Cast(Normalized(b, y, b.Input(5)), b.dtype(b.Input(0))));
}

constexpr Translation kOps[] = {
    {"BranchwiseRMSNorm", TranslateBranchwiseRmsNorm},
    {"EngramGate", TranslateEngramGate},
    {"HyperConnectionPostMix", TranslatePostMix},
    {"HyperConnectionPreMix", TranslatePreMix},
};

}  // namespace

std::span<const Translation> StreamTranslations() { return kOps; }

}  // namespace upflow::onnx
