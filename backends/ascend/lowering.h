#pragma once

// From the spec of a kernel and one set of shapes to a Program.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/ascend/operators/operator.h"
#include "backends/ascend/program/program.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// "prebuilt", "compiled", or one of them and a fusion, as in "prebuilt linear".
std::string RecipeFor(Path path, std::string_view fusion);
Path PathOf(const kit::KernelSpec& spec);

// The shapes of a run, by ValueId.
std::vector<KernelOperand> OperandsFor(const kit::KernelSpec& spec, kit::Tensors tensors);

// Whether its Program depends on the elements of an input that is not a constant.
bool WaitsForHostValue(const kit::KernelSpec& spec);
// Whether all runs of the kernel have the same Program.
bool IsStatic(const kit::KernelSpec& spec);
// Shapes that the kernel could meet: its only ones if it is static. Nothing if it needs host inputs that are not known
// yet, or if none of a few guesses at its unknown extents passes the shape rules.
std::optional<std::vector<KernelOperand>> SampleOperands(const kit::KernelSpec& spec);

// Does without the `refused` functions.
Result<Program> Lower(const kit::KernelSpec& spec, Path path, std::vector<KernelOperand> operands, const Target& target,
                      const Libraries& libraries, std::span<const std::string_view> refused);

}  // namespace upflow::ascend
