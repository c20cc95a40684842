#pragma once

#include <memory>

#include "backends/ascend/program/compiler.h"
#include "backends/ascend/program/program.h"
#include "backends/ascend/runtime/context.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// Compiles what the program needs and uploads its constants.
Result<std::unique_ptr<kit::Instance>> Instantiate(const Context& context, Compiler& compiler, Program program);

// Asks CANN whether it accepts each aclnn call. Unsupported means that it does not.
Status Probe(const Context& context, const Program& program);

}  // namespace upflow::ascend
