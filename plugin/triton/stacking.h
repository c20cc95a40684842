// Triton has only tensors, so an ONNX sequence is served as one whose first axis counts the items.
#pragma once

#include "plugin/triton/configuration.h"

namespace upflow::triton {

uf::Tensor Unstack(const uf::Tensor& tensor);
// Refuses items whose shapes differ.
uf::Tensor Stack(const Output& output, const uf::Tensor& sequence);

}  // namespace upflow::triton
