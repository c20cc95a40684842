#pragma once

#include <string>

#include "backends/cpu/compiler/protocol.h"
#include "graph/base/status.h"

namespace upflow::cpu {

// Generates and compiles the code of one request.
Result<std::string> Compile(const CompileRequest& request);

}  // namespace upflow::cpu
