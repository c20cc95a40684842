#pragma once

#include <optional>

#include "backends/cpu/generic/term.h"
#include "graph/ir/graph.h"

namespace upflow::cpu {

// A scale and a zero point that are known when the kernel is built.
struct Grid {
  float scale;
  int32_t zero_point;

  // From the inputs of `node` that start at `scale`. Nothing unless they are single constants, of a sane size.
  static std::optional<Grid> Of(const Graph& graph, const Node& node, size_t scale);
  bool operator==(const Grid&) const = default;
};

// The element of type `to` for `quotient`, a number that has been divided by its scale. `zero_point` has its type.
Term Quantized(const Term& quotient, const Term& zero_point, DType to, bool saturate = true);

// Whether a QuantizeLinear or DequantizeLinear has one scale, so that its inputs simply broadcast.
bool IsElementwiseConversion(const Graph& graph, const Node& node);
// What such a node, with any number of scales, makes of an element.
Result<Term> Converted(const Node& node, const Term& x, const Term& scale, const Term& zero_point, DType to);

}  // namespace upflow::cpu
