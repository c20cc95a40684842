#pragma once

// Operators that move elements by indices.

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

struct Gather {
  Axis axis;

  static Result<Gather> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct GatherElements {
  Axis axis;

  static Result<GatherElements> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct GatherNd {
  int64_t batch_axes;

  static Result<GatherNd> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// How an update is merged with what is there. Updates apply in row-major order.
enum class ScatterReduction : uint8_t { kNone, kAdd, kMul, kMax, kMin };

struct ScatterElements {
  Axis axis;
  ScatterReduction reduction;

  static Result<ScatterElements> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct ScatterNd {
  ScatterReduction reduction;

  static Result<ScatterNd> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// A negative index counts from the end, and one that is out of range selects nothing.
struct OneHot {
  Axis axis;  // Of the result.

  static Result<OneHot> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
