#pragma once

#include <cstddef>

#include "graph/ops/op.h"

namespace upflow::ops {

// Where the operands of a product of bytes are among a node's inputs.
struct IntegerOperands {
  size_t a;
  size_t a_zero;
  size_t b;
  size_t b_zero;
};

// What MatMulInteger asks of its operands' types, and of their zero points.
Status CheckIntegerProduct(const InferContext& context, IntegerOperands at);

}  // namespace upflow::ops
