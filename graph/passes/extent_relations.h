#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace upflow {

// Two extents that are equal when a model is used as its author meant. The symbols are the inputs' axes: that of input
// `i` and axis `a` is `i * kAxesPerInput + a`.
struct ExtentRelation {
  static constexpr SymbolId kAxesPerInput = 64;

  Dim left, right;
  std::map<std::string, bool> when;  // The inputs that choose the branches in which it holds.
};

// Each once. Those that an operator needs come before those that a broadcast would let pass.
std::vector<ExtentRelation> FindExtentRelations(const Graph& graph);

}  // namespace upflow
