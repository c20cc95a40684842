#pragma once

#include "graph/base/status.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// Brings a model of an opset below 7, the oldest that our operators know, up to that one. Leaves others alone.
Status UpgradeOldOpset(proto::ModelProto& model);

}  // namespace upflow::onnx
