#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// An LSTM with quantised weights. It has the inputs and outputs of LSTM, and then w_scale, w_zero, r_scale and r_zero,
// which broadcast to their weights. A device may also quantise the activations.
struct QuantizedLstm {
  static constexpr std::string_view kName = "QuantizedLSTM";
  enum Input : uint8_t { kWeights = 1, kRecurrence = 2, kWeightScale = 8, kRecurrenceScale = 10 };

  Builder::Settings cell;  // The attributes of LSTM.

  static Result<QuantizedLstm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
