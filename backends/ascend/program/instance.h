#pragma once

#include <functional>
#include <memory>

#include "backends/ascend/program/compiler.h"
#include "backends/ascend/program/program.h"
#include "backends/ascend/program/refusals.h"
#include "backends/ascend/runtime/context.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// Gives a program for these shapes that has no refused call, with its operators compiled.
using ProgramSource = std::function<Result<Program>(kit::Tensors tensors)>;

// If CANN refuses a call at its launch, the instance notes that in `refusals` and asks `source` for another program.
Result<std::unique_ptr<kit::Instance>> Instantiate(const Context& context, Compiler& compiler, Refusals& refusals,
                                                   ProgramSource source, kit::Tensors tensors);

}  // namespace upflow::ascend
