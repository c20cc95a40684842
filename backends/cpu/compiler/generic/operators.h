#pragma once

#include <span>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/generic/parameters.h"

namespace upflow::cpu {

// One elementwise instruction. Except in Where, floats are float32 or float64. Lanes that `mask` turns off cause no
// Fault.
Value ApplyOperator(Builder& b, const Instruction& instruction, std::span<const Value> inputs, const Value& mask);

// NaN if either is.
Value Maximum(const Value& x, const Value& y);
Value Minimum(const Value& x, const Value& y);

}  // namespace upflow::cpu
