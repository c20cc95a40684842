#pragma once

// If, Loop and Scan. Their bodies are closed: see Graph.

#include <cstddef>
#include <span>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// Loop(trip count, condition, carried..., captured...) -> (carried..., stacked...)
// body(turn, condition, carried..., captured...) -> (condition, carried..., stacked...)
struct Loop {
  static constexpr size_t kFirstCarried = 2;
  size_t carried_count;

  static Result<Loop> Parse(const Node& node);
};

// Scan(carried..., scanned..., captured...) -> (carried..., stacked...)
// body(carried..., slices..., captured...) -> (carried..., stacked...)
struct Scan {
  // In opset 8 the lengths of the sequences come first, and each own input and output has a leading batch axis.
  bool batched;
  size_t carried_count;
  size_t scanned_count;

  static Result<Scan> Parse(const Node& node);
  size_t first_carried() const { return batched ? 1 : 0; }

  // Within one item of the batch. An axis may be negative.
  struct Walk {
    int64_t axis;
    bool backwards;
  };
  Result<Walk> InputWalk(const Node& node, size_t scanned) const;
  static Result<Walk> OutputWalk(const Node& node, size_t stacked);
};

// Body output `output` becomes body input `input` of the next turn.
struct Feedback {
  size_t input;
  size_t output;
};

// What a node gives its body on the first turn, in the symbols of the node's own graph.
struct BodySignature {
  std::vector<Type> input_types;
  std::vector<Feedback> feedback;
};

// It does not need the bodies. An absent input has an undefined dtype.
Result<BodySignature> BodySignatureOf(const Node& node, std::span<const Type> input_types);

}  // namespace upflow::ops
