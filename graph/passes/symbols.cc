#include "graph/passes/symbols.h"

#include <algorithm>
#include <map>

namespace upflow::passes {
namespace {

// A union-find over the inputs' symbols, in which the root of a set may also be a number.
class Solution {
 public:
  explicit Solution(const Graph& graph) {
    for (const Port& input : graph.inputs) {
      for (const Dim& dim : graph.type(input.value).shape.value_or(Shape())) {
        if (const std::optional<SymbolId> symbol = dim.AsSymbol()) parents_.emplace(*symbol, dim);
      }
    }
  }

  Dim Apply(const Dim& dim) {
    return dim.Substitute([&](SymbolId symbol) { return Root(symbol); });
  }

  bool Solve(const Equation& equation) {
    const Dim difference = Apply(equation.left) - Apply(equation.right);
    const std::vector<SymbolId> symbols = difference.Symbols();
    if (symbols.empty() || !std::ranges::all_of(symbols, [&](SymbolId id) { return parents_.contains(id); })) {
      return false;
    }
    // The earlier symbol stays, and with it its name.
    const Dim last = Dim::Symbol(symbols.back());
    for (const Dim& value : {last - difference, last + difference}) {
      if (value.is_static() ? value.value() >= 0 : value.AsSymbol() && value != last) {
        parents_[symbols.back()] = value;
        return true;
      }
    }
    return false;
  }

 private:
  Dim Root(SymbolId symbol) {
    const auto start = parents_.find(symbol);
    if (start == parents_.end()) return Dim::Symbol(symbol);
    Dim& root = start->second;
    while (!root.is_static() && parents_[*root.AsSymbol()] != root) root = parents_[*root.AsSymbol()];
    return root;
  }

  std::map<SymbolId, Dim> parents_;
};

}  // namespace

bool UnifyInputSymbols(Graph& graph, std::span<const Equation> equations) {
  Solution solution(graph);
  bool solved = false;
  for (const Equation& equation : equations) solved |= solution.Solve(equation);
  if (!solved) return false;
  for (const Port& input : graph.inputs) {
    std::optional<Shape>& shape = graph.values[input.value].type.shape;
    if (!shape) continue;
    for (Dim& dim : *shape) dim = solution.Apply(dim);
  }
  return true;
}

}  // namespace upflow::passes
