#pragma once

// If, Loop and Scan. Their bodies are closed: see Graph. A body is null while the loader is still working on its node.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// If(condition, captured...) -> results...
struct If {
  std::shared_ptr<const Graph> then_branch;
  std::shared_ptr<const Graph> else_branch;

  static Result<If> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// Loop(trip count, condition, carried..., captured...) -> (carried..., stacked...)
// body(turn, condition, carried..., captured...) -> (condition, carried..., stacked...)
struct Loop {
  static constexpr size_t kFirstCarried = 2;

  std::shared_ptr<const Graph> body;
  size_t carried_count;

  static Result<Loop> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// Scan(carried..., scanned..., captured...) -> (carried..., stacked...)
// body(carried..., slices..., captured...) -> (carried..., stacked...)
struct Scan {
  // The loader sets it for opset 8: the lengths of the sequences come first, and each own input and output has a
  // leading batch axis.
  static constexpr std::string_view kBatched = "upflow.batched";
  // Within one item of the batch. An axis may be negative.
  struct Walk {
    int64_t axis;
    bool backwards;
  };
  // One entry for each tensor, or none for all zeros.
  struct Walks {
    Extents axes;
    Extents directions;

    Result<Walk> At(size_t index) const;
  };

  std::shared_ptr<const Graph> body;
  bool batched;
  size_t carried_count;
  size_t scanned_count;
  Walks inputs;
  Walks outputs;

  static Result<Scan> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  size_t first_carried() const { return batched ? 1 : 0; }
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
