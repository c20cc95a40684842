#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// An equation with its letters, and the axes of its ellipsis, numbered from 0. An extent of 1 broadcasts.
struct Equation {
  using Labels = std::vector<size_t>;  // One for each axis.
  std::vector<Labels> operands;
  Labels result;
  size_t label_count;

  // Whether summing over all labels at once costs no more than it must. Devices decline any other, and get its steps.
  bool IsOneStep() const;
  // The same equation with every label as a letter. Nothing if there are more labels than letters.
  std::optional<std::string> Spelled() const;
};

struct Einsum {
  std::string text;

  static Result<Einsum> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
  // For operands of these ranks.
  Result<Equation> EquationFor(std::span<const size_t> ranks) const;
};

// One step of a contraction. `inputs` count through the operands, and then on through the results of earlier steps.
struct Contraction {
  std::vector<size_t> inputs;
  Equation equation;  // With the labels of the whole.
};

// Steps of one or two operands, of which the last gives the result. Diagonals, and sums that concern one operand, come
// first; then products of pairs, in the order that needs the fewest multiplications for the labels' `extents`.
std::vector<Contraction> PlanContraction(const Equation& equation, std::span<const int64_t> extents);

}  // namespace upflow::ops
