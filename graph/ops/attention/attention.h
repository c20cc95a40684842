#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// How a query and a key make a score, and which keys are near enough to be seen.
struct Scoring {
  static constexpr int64_t kUnbounded = -1;
  struct KeyRange {
    int64_t begin;
    int64_t end;
  };

  std::optional<float> scale;  // By default 1 / sqrt(D).
  float soft_cap = 0;          // If positive, a score x becomes soft_cap * tanh(x / soft_cap).
  // How many keys before and after its own position a query sees. Causal attention sees none after.
  int64_t left_window = kUnbounded;
  int64_t right_window = kUnbounded;

  static Scoring Parse(AttributeReader& read);
  Attributes ToAttributes() const;

  bool has_window() const { return left_window != kUnbounded || right_window != kUnbounded; }
  double ScaleFor(int64_t head_size) const;
  // Those of the first `length` keys that are in the window of the query at `start + query`.
  KeyRange Window(int64_t start, int64_t query, int64_t length) const;
};

// upflow.Attention = Softmax(scale * query key^T + bias) value, over the keys that each query sees.
//
// query [B, H, S, D], key [B, Hk, T, D] and value [B, Hv, T, E] give [B, H, S, E]. B may broadcast between them, and
// with a bias or a mask so may the T of the keys. Hk and Hv divide H, and each such head serves several in a row.
// The other inputs are optional:
//   bias     broadcasts to [B, H, S, T]
//   mask     likewise; a query does not see a key where it is false
//   starts   [B]: the position among the keys of each item's first query, for the window; by default 0
//   lengths  [B]: how many of each item's keys are valid
//   sinks    [H]: a score that takes part in the softmax and has no value
//
// A hidden key cannot reach the result, even if it is NaN. Nor can its value, unless another query of the head sees it.
struct Attention {
  enum Input : uint8_t { kQuery, kKey, kValue, kBias, kMask, kStarts, kLengths, kSinks };
  // Which weights are zero in place of NaN. An empty row has no score above -infinity.
  enum class Zeroes : uint8_t { kNone, kEmptyRows, kAllNans };
  // The optional second output is the scores, [B, H, S, T], after one of these.
  enum class Stage : uint8_t { kProduct, kSoftCap, kMasking, kSoftmax };

  Scoring scoring;
  // A set flag swaps the tensor's axes 1 and 2, as in [B, S, H, D], which is what a projection yields.
  bool query_heads_inner = false;
  bool key_heads_inner = false;
  bool value_heads_inner = false;
  bool result_heads_inner = false;
  // If set, the mask hides no key, and is only a Where that puts this in place of a score, before the bias is added.
  std::optional<float> mask_fill;
  Zeroes zeroes = Zeroes::kNone;  // At least kEmptyRows if the node hides keys.
  Stage scores_after = Stage::kProduct;

  static Result<Attention> Parse(AttributeReader& read);
  Attributes ToAttributes() const;
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;

  bool HidesKeys(const Node& node) const;

  struct Operands {
    Expr query, key, value, bias, mask, starts, lengths, sinks;
  };
  // Adds such a node, and gives its outputs.
  std::vector<Expr> Write(Builder& b, const Operands& operands, size_t outputs = 1) const;
};

// For kernels: shape rules cannot see the lengths.
Status CheckValidLength(int64_t item, int64_t length, int64_t keys);

// For the rules of this folder.
Status RequireGroups(const Dim& heads, const Dim& shared_heads, std::string_view what);
// An optional list, of one element or `count`.
Status RequireList(const InferContext& context, size_t input, const Dim& count, std::string_view what);

}  // namespace upflow::ops
