#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// The attribute "epsilon", whose default all of ONNX's normalisations share.
Result<float> Epsilon(const Attributes& attributes);

// LayerNormalization and RMSNormalization, over the axes from `axis` on. Scale and bias broadcast to the whole input.
struct LayerNorm {
  size_t axis;
  float epsilon;

  static Result<LayerNorm> Parse(const Attributes& attributes, size_t rank);
};

struct BatchNorm {
  float epsilon;
  float momentum;
  bool training;  // Uses the batch's own statistics.
  bool spatial;   // If not (before opset 9), parameters have the shape [C, ...] rather than [C].

  static Result<BatchNorm> Parse(const Node& node);
};

struct GroupNorm {
  int64_t groups;
  float epsilon;
  bool parameters_per_group;  // Before opset 21. Since then there is one scale and bias for each channel.

  static Result<GroupNorm> Parse(const Node& node);
};

// The axes of MeanVarianceNormalization.
Result<std::vector<size_t>> MeanVarianceAxes(const Attributes& attributes, size_t rank);

struct Lrn {
  float alpha;
  float beta;
  float bias;
  int64_t size;

  static Result<Lrn> Parse(const Attributes& attributes);
};

}  // namespace upflow::ops
