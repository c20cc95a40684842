#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

namespace upflow::ops {

// LayerNormalization and RMSNormalization, over the axes from `axis` on. Scale and bias broadcast to the whole input.
struct LayerNorm {
  Axis axis;
  float epsilon;
  DType statistics_type;

  static Result<LayerNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

struct BatchNorm {
  float epsilon;
  float momentum;
  bool training;  // Uses the batch's own statistics.
  bool spatial;   // If not, parameters have the shape [C, ...] rather than [C].

  static Result<BatchNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

// GroupNormalization and InstanceNormalization. There is one scale and one bias for each channel.
struct GroupNorm {
  std::optional<int64_t> groups;  // Otherwise each channel is one.
  float epsilon;

  static Result<GroupNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

struct MeanVarianceNorm {
  static constexpr double kEpsilon = 1e-9;  // Added outside the root.

  Extents axes;

  static Result<MeanVarianceNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

struct LpNorm {
  Axis axis;
  int64_t p;  // 1 or 2.

  static Result<LpNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

struct Lrn {
  float alpha;
  float beta;
  float bias;
  int64_t size;

  static Result<Lrn> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

}  // namespace upflow::ops
