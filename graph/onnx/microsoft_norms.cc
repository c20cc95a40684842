// Normalisations, and the sums that feed them.

#include <algorithm>
#include <numeric>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

// These may give their result in the parameters' type, and compute in the wider of that and the data's.
DType WorkingType(BodyWriter& b) {
  const DType data = b.dtype(b.Input(0));
  const DType parameters = b.dtype(b.Input(1));
  if (!IsFloat(data) || !IsFloat(parameters))
    b.Fail(InvalidModel("it is given {} and {}, but takes floats", data, parameters));
  if (data == parameters) return data;
  return data == DType::kFloat64 || parameters == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// ONNX Runtime had it before ONNX did.
void TranslateLayerNormalization(BodyWriter& b) {
  const DType working = WorkingType(b);
  const std::vector<Expr> results =
      b.OpWithOutputs("LayerNormalization",
                      {b.Cast(b.Input(0), working), b.Cast(b.Input(1), working), b.Cast(b.OptionalInput(2), working)},
                      std::max<size_t>(b.node().outputs.size(), 1), b.PassOn({"axis", "epsilon", "stash_type"}));
  b.Output(0, b.Cast(results[0], b.dtype(b.Input(1))));
  for (size_t index = 1; index < results.size(); ++index) b.Output(index, results[index]);
}

Expr InverseRootMeanSquare(BodyWriter& b, Expr x, int64_t first_axis, float epsilon) {
  const int64_t rank = b.RankOf(x);
  if (first_axis < -rank || first_axis >= rank) return {};
  std::vector<int64_t> axes(first_axis < 0 ? -first_axis : rank - first_axis);
  std::iota(axes.begin(), axes.end(), first_axis);
  const Expr wide = b.Cast(x, DType::kFloat32);
  const Expr mean_square = b.Op("ReduceMean", {b.Op("Mul", {wide, wide}), b.Ints(axes)});
  return b.Op("Reciprocal", {b.Op("Sqrt", {b.Op("Add", {mean_square, b.Real(epsilon)})})});
}

void TranslateSimplifiedLayerNormalization(BodyWriter& b) {
  const int64_t axis = b.read().Int("axis", -1);
  const float epsilon = b.read().Float("epsilon", 1e-5F);
  b.read().Ignore({"stash_type"});  // Statistics are never narrower than float32.
  const DType working = WorkingType(b);
  const Expr y = b.Op("RMSNormalization", {b.Cast(b.Input(0), working), b.Cast(b.Input(1), working)},
                      {{"axis", axis}, {"epsilon", epsilon}});
  b.Output(0, b.Cast(y, b.dtype(b.Input(1))));
  if (b.wants_output(1)) b.Output(1, InverseRootMeanSquare(b, b.Input(0), axis, epsilon));
}

// Outputs 1 and 2 are statistics for training, which have nodes of their own that die unless something reads them.
void TranslateSkipNorm(BodyWriter& b, bool centers, Expr bias, Expr sum_bias) {
  constexpr size_t kSum = 3;
  const float epsilon = b.read().Float("epsilon", 1e-12F);
  const std::vector<Expr> results =
      b.OpWithOutputs("upflow.ResidualNorm", {b.Input(0), b.Input(1), b.Input(2), bias, sum_bias},
                      b.wants_output(kSum) ? 2 : 1, {{"epsilon", epsilon}, {"centers", int64_t{centers}}});
  b.Output(0, results.front());
  b.Output(kSum, results.back());
  if (!b.wants_output(1) && !b.wants_output(2)) return;
  const auto wide = [&](Expr x) { return b.Cast(x, DType::kFloat32); };
  const Expr sum = b.AddIfPresent(b.Op("Add", {wide(b.Input(0)), wide(b.Input(1))}), wide(sum_bias));
  Expr mean = b.Op("ReduceMean", {sum, b.Ints({-1})});
  if (!centers) mean = b.Op("Expand", {b.Real(0), b.Op("Shape", {mean})});
  b.Output(1, mean);
  b.Output(2, InverseRootMeanSquare(b, b.Op("Sub", {sum, mean}), -1, epsilon));
}

void TranslateSkipLayerNormalization(BodyWriter& b) {
  TranslateSkipNorm(b, /*centers=*/true, b.OptionalInput(3), b.OptionalInput(4));
}

void TranslateSkipSimplifiedLayerNormalization(BodyWriter& b) {
  TranslateSkipNorm(b, /*centers=*/false, {}, b.OptionalInput(3));
}

// The inputs that both forms of BERT's first layer share.
enum Embedding : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask };

// `real(input, rows)` gives those rows of a table, or all of a parameter, as floats.
template <class Real>
void Embed(BodyWriter& b, Expr positions, const Real& real) {
  const Expr ids = b.Input(kIds);
  if (b.RankOf(ids) != 2) b.Fail(InvalidModel("the ids are {}, but must be [batch, length]", b.type(ids)));
  Expr sum = real(kWords, ids);
  Expr last = real(kPositions, positions ? positions : b.Positions(ids, 1));
  const DType dtype = b.dtype(sum);
  if (b.has_input(kSegmentIds) || b.has_input(kSegments)) {
    sum = b.Op("Add", {Widened(b, sum), Widened(b, last)});
    last = real(kSegments, b.Input(kSegmentIds));
  }
  const std::vector<Expr> results =
      b.OpWithOutputs("upflow.ResidualNorm",
                      {Widened(b, sum), Widened(b, last), Widened(b, real(kGamma, {})), Widened(b, real(kBeta, {}))},
                      b.wants_output(2) ? 2 : 1, {{"epsilon", b.read().Float("epsilon", 1e-12F)}, {"centers", 1}});
  b.Output(0, b.Cast(results.front(), dtype));
  if (b.wants_output(2)) b.Output(2, b.Cast(results.back(), dtype));

  // Each item's number of tokens, which is 0 without a mask.
  const Expr mask = b.OptionalInput(kMask);
  if (!b.wants_output(1)) return;
  if (!mask) return b.Output(1, b.Op("Expand", {b.Cast(b.Int(0), DType::kInt32), b.Extent(ids, 0)}));
  const Expr is_token = b.Cast(b.Op("Equal", {mask, b.Cast(b.Int(1), b.dtype(mask))}), DType::kInt32);
  b.Output(1, b.Op("ReduceSum", {is_token, b.Ints({1})}, {{"keepdims", 0}}));
}

void TranslateEmbedLayerNormalization(BodyWriter& b) {
  b.read().Ignore({"mask_index_type"});  // It only tells shape inference whether output 1 is there.
  Embed(b, b.OptionalInput(8),
        [&](size_t input, Expr rows) { return rows ? b.Op("Gather", {b.Input(input), rows}) : b.Input(input); });
}

// After the mask come five scales, and then five zero points.
void TranslateQEmbedLayerNormalization(BodyWriter& b) {
  Embed(b, {}, [&](size_t input, Expr rows) {
    return b.Op(rows ? "upflow.QuantizedGather" : "DequantizeLinear",
                {b.Input(input), b.Input(input + 6), b.Input(input + 11), rows});
  });
}

constexpr Translation kOps[] = {
    {"EmbedLayerNormalization", TranslateEmbedLayerNormalization},
    {.name = "LayerNormalization", .translate = TranslateLayerNormalization, .domain = "", .last_opset = 16},
    {"QEmbedLayerNormalization", TranslateQEmbedLayerNormalization},
    {.name = "SimplifiedLayerNormalization", .translate = TranslateSimplifiedLayerNormalization, .domain = ""},
    {"SkipLayerNormalization", TranslateSkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", TranslateSkipSimplifiedLayerNormalization},
};

}  // namespace

std::span<const Translation> NormTranslations() { return kOps; }

}  // namespace upflow::onnx
