#pragma once

// Applies ImportOptions to a model's message.

#include "graph/base/status.h"
#include "graph/onnx/import_options.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// Writes the fixed extents into the declarations of the inputs and outputs, adds the functions, and checks that each
// replacement has an initializer of its name, type and shape.
Status ApplyOverrides(const ImportOptions& options, proto::ModelProto& model);

}  // namespace upflow::onnx
