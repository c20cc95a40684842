#pragma once

#include <string>

#include "backends/cpu/compiler/protocol.h"
#include "graph/base/digest.h"
#include "graph/base/status.h"

namespace upflow::cpu {

// Generates and compiles the code of one request.
Result<std::string> Compile(const CompileRequest& request);
// Only generates it, which is far quicker.
Result<Digest> DigestOfSource(const CompileRequest& request);

}  // namespace upflow::cpu
