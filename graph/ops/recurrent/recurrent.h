#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

struct GateActivation {
  enum class Function : uint8_t {
    kRelu,
    kTanh,
    kSigmoid,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };
  Function function;
  float alpha;
  float beta;
};

// RNN, GRU and LSTM.
struct Recurrent {
  enum Input : uint8_t { kData, kWeights, kRecurrence, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };
  enum class Direction : uint8_t { kForward, kReverse, kBoth };

  int64_t gates;  // 1 for RNN; z, r, h for GRU; i, o, f, c for LSTM.
  std::optional<int64_t> hidden_size;
  Direction direction;
  bool batch_first;
  bool linear_before_reset;
  bool couple_input_and_forget;
  std::optional<float> clip;                             // Bounds what each gate's activation is given.
  std::vector<std::vector<GateActivation>> activations;  // By direction: ONNX's f, g and h.

  static Result<Recurrent> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
  int64_t directions() const { return direction == Direction::kBoth ? 2 : 1; }
};

}  // namespace upflow::ops
