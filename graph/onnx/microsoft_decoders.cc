// What the GenAI model builder writes for language models beyond attention: experts, gates and positions.

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::onnx {
namespace {

using Exprs = std::vector<Expr>;

// Input 1 has the router's logits. `layers` are those of upflow.Experts. If there are `shares`, the logits only choose.
void OutputMixture(BodyWriter& b, const Exprs& layers, bool normalizes, Expr shares = {}) {
  b.read().Ignore({"use_sparse_mixer"});  // As ONNX Runtime does on the CPU.
  b.RequireDefault("swiglu_limit_after_activation", 0);
  if (b.read().Int("swiglu_fusion", 0) != 1 && b.read().String("activation_type", "") == "swiglu") {
    b.Fail(Unsupported("swiglu_fusion must be 1, with the gates and values interleaved"));
  }
  const Expr logits = Widened(b, b.Input(1));
  const Expr ranked = normalizes || shares ? logits : b.Op("Softmax", {logits});
  const Exprs best = b.OpWithOutputs("TopK", {ranked, b.Ints({b.read().Count("k", 1)})}, 2);
  Expr gates = shares ? b.Op("GatherElements", {Widened(b, shares), best[1]}, {{"axis", 1}}) : best[0];
  if (normalizes && shares) {
    const Expr sum = Reduced(b, "ReduceSum", gates, {1});
    gates = b.Op("Where", {b.Op("Equal", {sum, Like(b, sum, 0)}), sum, b.Op("Div", {gates, sum})});
  } else if (normalizes) {
    gates = b.Op("Softmax", {gates});
  }
  const Expr x = Widened(b, b.Input(0));
  Exprs inputs = {b.Op("Flatten", {x}, {{"axis", -1}}), best[1], gates};
  for (const Expr operand : layers) inputs.push_back(Widened(b, operand));
  const Expr y = b.Op("upflow.Experts", inputs,
                      b.PassOn({"activation_alpha", "activation_beta", "activation_type", "swiglu_limit"}));
  if (b.FixedExtent(b.Input(2), 0) != b.FixedExtent(logits, -1))
    b.Fail(InvalidModel("the router needs a logit for each expert"));
  OutputLikeInput(b, b.Op("Reshape", {y, b.Op("Shape", {x})}, {{"allowzero", 1}}));
}

void TranslateMixtureOfExperts(BodyWriter& b) {
  OutputMixture(b, {b.Input(2), {}, {}, b.OptionalInput(3), b.Input(4), {}, {}, b.OptionalInput(5)},
                b.read().Flag("normalize_routing_weights"));
}

// Weights, scales and a bias in a row, with the packed zero points elsewhere. Without blocks, those lack their last
// axis.
Exprs QuantizedLayer(BodyWriter& b, size_t first, size_t zero_points_input, std::string_view bits_attribute) {
  const int64_t bits = b.read().Int(bits_attribute, b.read().Int("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) {
    b.Fail(Unsupported("the weights have {} bits, but must have 2, 4 or 8", bits));
    return {};
  }
  const Expr scales = b.Input(first + 1);
  const auto by_block = [&](Expr x) { return b.Reshape(b.Cast(x, DType::kFloat32), {0, 0, -1}); };
  Expr zero_points = b.OptionalInput(zero_points_input);
  if (zero_points) zero_points = by_block(ops::UnpackFields(b, zero_points, bits, b.FixedExtent(scales, -1)));
  return {b.Input(first), by_block(scales), zero_points, b.OptionalInput(first + 2)};
}

// On the CPU, its routing weights always sum to 1 unless input 14 gives them.
void TranslateQuantizedMixtureOfExperts(BodyWriter& b) {
  b.RequireDefault("quant_type", "int");
  if (b.read().Int("weights_prepacked", -1) > 0)
    b.Fail(Unsupported("weights that are packed for a GPU are not supported"));
  // The scales' shape gives the size of a block, and an accuracy level only permits less accuracy.
  b.read().Ignore({"accuracy_level", "block_size", "fc3_expert_weight_bits"});
  Exprs layers = QuantizedLayer(b, 2, 11, "fc1_expert_weight_bits");
  for (const Expr operand : QuantizedLayer(b, 5, 12, "fc2_expert_weight_bits")) layers.push_back(operand);
  OutputMixture(b, layers, b.read().Flag("normalize_routing_weights") || !b.has_input(14), b.OptionalInput(14));
}

// Which `count` elements along the last axis are the largest.
Expr IsAmongLargest(BodyWriter& b, Expr x, int64_t count) {
  const Expr chosen = b.OpWithOutputs("TopK", {x, b.Ints({count})}, 2)[1];
  const Expr zeros = b.Op("Expand", {b.Real(0), b.Op("Shape", {x})});
  const Expr ones = b.Op("Expand", {b.Real(1), b.Op("Shape", {chosen})});
  return b.Cast(b.Op("ScatterElements", {zeros, chosen, ones}, {{"axis", -1}}), DType::kBool);
}

// Chooses groups of experts by their best few, and then experts from those groups. The bias only bears on the choice.
void TranslateGroupRouter(BodyWriter& b) {
  const int64_t experts = b.FixedExtent(b.Input(1), 0);
  Expr logits = b.Op("Flatten", {Widened(b, b.Input(0))}, {{"axis", -1}});
  if (b.has_input(2)) logits = b.Op("Gemm", {logits, Widened(b, b.Input(2))}, {{"transB", 1}});
  const Expr shares = b.Op("Sigmoid", {logits});
  const Expr scores = b.Op("Add", {shares, b.Input(1)});
  b.Output(1, scores);
  b.Output(2, shares);

  const int64_t groups = b.read().Count("n_group", 1);
  const int64_t group_size = experts / groups;
  const Expr grouped = b.Reshape(scores, {0, groups, group_size});
  const Expr leaders =
      b.OpWithOutputs("TopK", {grouped, b.Ints({std::min(b.read().Count("group_topk", 2), group_size)})}, 2)[0];
  const Expr merits = b.Op("ReduceSum", {leaders, b.Ints({2})}, {{"keepdims", 0}});
  const Expr is_open = IsAmongLargest(b, merits, std::min(b.read().Count("topk_group", 1), groups));
  const Expr open = b.Op("Where", {b.Op("Unsqueeze", {is_open, b.Ints({2})}), grouped, b.Real(-HUGE_VAL)});
  const Expr is_chosen = IsAmongLargest(b, b.Reshape(open, {0, experts}), b.read().Count("top_k"));
  const Expr logarithms = b.Op("Log", {b.Op("Max", {shares, b.Real(1e-20)})});
  OutputLikeInput(b, b.Op("Where", {is_chosen, logarithms, b.Real(b.read().Float("router_sentinel", -10000))}));
}

// The last axis holds several rows, each as long as the scale.
void TranslateGatedRmsNorm(BodyWriter& b) {
  enum class Gate : uint8_t { kSilu, kSwish, kSigmoid };
  const Expr x = Widened(b, b.Input(0));
  const Expr rows = b.Op("RMSNormalization", {b.Reshape(x, {-1, b.FixedExtent(b.Input(1), 0)}), Widened(b, b.Input(1))},
                         {{"epsilon", b.read().Float("epsilon", 1e-5F)}});
  const Expr z = Widened(b, b.Input(2));
  Expr gate = b.Op("Sigmoid", {z});
  if (b.read().Choice<Gate>("activation", {"silu", "swish", "sigmoid"}) != Gate::kSigmoid)
    gate = b.Op("Mul", {z, gate});
  OutputLikeInput(b, b.Op("Mul", {b.Op("Reshape", {rows, b.Op("Shape", {x})}, {{"allowzero", 1}}), gate}));
}

// Its definition rounds the product.
void TranslateGatedAdd(BodyWriter& b) { b.Output(0, b.Op("Add", {b.Input(0), b.Op("Mul", {b.Input(1), b.Input(2)})})); }

// Its definition rounds each step.
void TranslateScaledSilu(BodyWriter& b) {
  const float alpha = b.read().Float("alpha", 1);
  const Expr factor = b.has_input(1) ? b.Reshape(Widened(b, b.Input(1)), {}) : b.Real(alpha);
  const Expr z = b.Cast(b.Op("Mul", {Widened(b, b.Input(0)), factor}), b.dtype(b.Input(0)));
  b.Output(0, b.Op("Mul", {z, b.Op("Sigmoid", {z})}));
}

// Which of a token's three positions (time, height, width) turns each pair of a head.
Extents PositionOfEachPair(BodyWriter& b, int64_t pairs) {
  constexpr int64_t kMostPairs = 1 << 16;
  const Extents sections = b.read().Ints("mrope_section");
  const bool alternates = b.read().Flag("mrope_layout");
  const auto fits = [&](int64_t size) { return size >= 0 && size <= pairs; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, fits) ||
      sections[0] + sections[1] + sections[2] != pairs) {
    b.Fail(InvalidModel("mrope_section is [{}], but must be three sizes whose sum is {}", Joined(sections), pairs));
    return {};
  }
  if (pairs > kMostPairs) {
    b.Fail(Unsupported("a head has {} pairs, but the limit is {}", pairs, kMostPairs));
    return {};
  }
  Extents streams;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    if (alternates) {
      streams.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
    } else {
      streams.push_back(pair < sections[0] ? 0 : pair < sections[0] + sections[1] ? 1 : 2);
    }
  }
  return streams;
}

void TranslateMultimodalRotaryEmbedding(BodyWriter& b) {
  b.RequireDefault("is_packed_batching", 0);
  const int64_t pairs = b.FixedExtent(b.Input(2), 1);
  const int64_t turned = b.read().Int("rotary_embedding_dim", 0);
  const int64_t heads = b.read().Int("num_heads", 0);
  const Expr streams = b.Ints(PositionOfEachPair(b, pairs));
  const Expr positions = b.Op("Gather", {b.Transpose(b.Input(1), {1, 2, 0}), streams}, {{"axis", 2}});
  const auto rows = [&](size_t table) {
    const Expr picked = b.Op("GatherElements", {b.Input(table), b.Reshape(positions, {-1, pairs})});
    return Times(b, b.Op("Reshape", {picked, b.Op("Shape", {positions})}), b.read().Float("scale", 1));
  };
  b.Output(0, b.Expand("RotaryEmbedding", {b.Input(0), rows(2), rows(3)}, 1,
                       {{"interleaved", b.read().Int("interleaved", 0)},
                        {"num_heads", heads},
                        {"rotary_embedding_dim", turned}})[0]);
}

constexpr Translation kOps[] = {
    {"GatedAdd", TranslateGatedAdd},
    {"GatedRMSNorm", TranslateGatedRmsNorm},
    {"MRotaryEmbedding", TranslateMultimodalRotaryEmbedding},
    {"MoE", TranslateMixtureOfExperts},
    {"MoEGroupRouter", TranslateGroupRouter},
    {"QMoE", TranslateQuantizedMixtureOfExperts},
    {"ScaledSiLU", TranslateScaledSilu},
};

}  // namespace

std::span<const Translation> DecoderTranslations() { return kOps; }

}  // namespace upflow::onnx
