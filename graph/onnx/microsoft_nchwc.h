#pragma once

// What ONNX Runtime makes of convolutions and pools at its highest level: their channels are padded to blocks of 8 or
// 16, and the blocks lie innermost. Here the values stay padded, but are in ONNX's order.

#include <span>

#include "graph/base/status.h"
#include "graph/onnx/import_options.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/translations.h"

namespace upflow::onnx {

// Tells those nodes the size of the blocks, and takes out the reshapes that spell them out. A file does not state the
// size. If its shapes allow both, it is the one that ONNX Runtime would assume on this processor, with a warning.
Status ResolveChannelBlocks(proto::GraphProto& graph, const ImportOptions& options);

std::span<const Translation> NchwcTranslations();

}  // namespace upflow::onnx
