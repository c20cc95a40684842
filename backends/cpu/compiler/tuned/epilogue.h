#pragma once

// What the tuned kernels do to a sum before they store it: activation(scale * sum + bias + addend).

#include <cstdint>
#include <limits>

namespace upflow::cpu {

// The part of an activation that is compiled in. Identity, Relu and Clip are all kClamp, so they share their code.
enum class Activation : uint8_t {
  kClamp,        // Between alpha and beta.
  kLeakyRelu,    // With the slope alpha.
  kHardSigmoid,  // alpha * x + beta, between 0 and 1.
  kHardSwish,    // x times that.
  kSigmoid,
  kSilu,
  kTanh,
  kGelu,
  kGeluTanh,
  kSwish,  // x * Sigmoid(alpha * x).
};

// The result is a matrix whose columns are channels. Strides count floats.
struct EpilogueArguments {
  float* result = nullptr;
  int64_t result_stride = 0;
  const float* bias = nullptr;    // Optional: one for each column.
  const float* addend = nullptr;  // Optional: one for each element. It may be the result itself.
  int64_t addend_stride = 0;
  float scale = 1;
  float alpha = -std::numeric_limits<float>::infinity();
  float beta = std::numeric_limits<float>::infinity();

  // The same for the part of the result that starts at this element.
  EpilogueArguments From(int64_t row, int64_t column) const {
    EpilogueArguments part = *this;
    part.result += row * result_stride + column;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += row * addend_stride + column;
    return part;
  }
};

}  // namespace upflow::cpu
