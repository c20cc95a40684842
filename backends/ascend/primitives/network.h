#pragma once

// The layers that CANN has calls for.

#include <cstdint>

#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// The cubeMathType that the user's precision allows for these operands. Fails the program if the chip has none.
int64_t CubeMath(const Array& operand);

// Tags a contiguous [N, C, ...] tensor with the format that convolutions and their kin want, unless it has a private
// one.
Array Image(const Array& x);
// A line as an image of height 1.
Array AsPlane(const Array& x);

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  Array bias;  // One element for each column. Only if `b` is a matrix.
};

// Operands have rank 2 or more, and their batches broadcast.
Array MatMul(const Array& a, const Array& b, const MatMulOptions& options = {});

// ONNX takes a vector for a row on the left of a product, and for a column on the right.
Array AsLeftMatrix(const Array& x);
Array AsRightMatrix(const Array& x);

Array Softmax(const Array& x, int64_t axis);
Array LogSoftmax(const Array& x, int64_t axis);

// Over as many trailing axes as `scale` has. The bias is optional. Not for float64.
Array LayerNorm(const Array& x, const Array& scale, const Array& bias, float epsilon);

}  // namespace upflow::ascend
