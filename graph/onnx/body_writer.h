#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"

namespace upflow::onnx {

using ops::Expr;

class Subgraphs;

// Stands for an output that a node names and its translation does not give. That is an error only if it is read.
inline constexpr ValueId kNotComputed = -2;

// Translates one node of a foreign spelling into our operators. Each input and attribute that the node has must be
// read, since it might change the result. ONNX Runtime computes 16-bit floats in float32 from an operator's inputs to
// its outputs, so a translation of several steps starts from Widened() operands.
class BodyWriter : public ops::Builder {
 public:
  // Imports a node as if the model had it, and gives its results.
  using Expander = std::function<Result<std::vector<ValueId>>(const Node& node)>;

  BodyWriter(Graph& graph, const Node& node, Expander expand, const Subgraphs& subgraphs);

  const Subgraphs& subgraphs() const { return subgraphs_; }
  ops::AttributeReader& read() { return attributes_; }
  // Those of these attributes that the node has.
  Settings PassOn(std::initializer_list<std::string_view> names);
  // The attribute "scale" of attention, where 0 asks for the default.
  std::optional<float> ReadScale();
  // For an attribute whose other values are not implemented.
  void RequireDefault(std::string_view name, int64_t value);
  void RequireDefault(std::string_view name, std::string_view value);

  // Unlike a Builder's, which only sees checked nodes, this fails if the input is absent.
  Expr Input(size_t index);  // NOLINT(bugprone-derived-method-shadowing-base-method)
  Expr OptionalInput(size_t index) { return has_input(index) ? Input(index) : Expr(); }
  // For those that cannot change a result.
  void IgnoreInputs(std::initializer_list<size_t> indices);

  // As OpWithOutputs(), for an operator that the loader itself translates, or expands from ONNX's function body.
  std::vector<Expr> Expand(std::string_view op, const std::vector<Expr>& inputs, size_t count,
                           Settings attributes = {});

  // The value that stands for each of the node's outputs, once all that it has is accounted for.
  Result<std::vector<ValueId>> Results();

 private:
  ops::AttributeReader attributes_;
  Expander expand_;
  const Subgraphs& subgraphs_;
  std::vector<bool> was_read_;  // By input.
};

}  // namespace upflow::onnx
