#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

namespace upflow::ops {

// The last axis of a signal holds its real and, if it has two entries, imaginary parts.
struct Dft {
  bool inverse;
  bool one_sided;  // The spectrum has only the frequencies up to half the length, and the signal is real.

  static Result<Dft> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  // `given` is the value of input 2, if the node has it.
  static Result<size_t> AxisOf(size_t rank, std::optional<int64_t> given);
};

}  // namespace upflow::ops
