#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/tuned/fusion.h"

namespace upflow::cpu {

// The nodes before a pointwise convolution that it can apply to a few pixels at a time: a Concat of channels, and then
// either a batch normalisation with perhaps a Relu, as in DenseNet, or the Mul of squeeze-and-excitation.
struct Prologue {
  struct Norm {
    ValueId scale;
    ValueId bias;
    ValueId mean;
    ValueId variance;
    float epsilon;
    bool rectifies;
  };

  std::vector<NodeId> nodes;
  std::vector<ValueId> pieces;  // The operands of the Concat, or else the one tensor.
  std::optional<Norm> norm;
  ValueId gate = kNoValue;  // [N, C, 1, ...]

  // Has no nodes if there is nothing to take in.
  static Prologue Of(const Scope& scope, const Node& conv);
};

}  // namespace upflow::cpu
