#pragma once

#include <string>

#include "plugin/onnxruntime/graph.h"

namespace upflow::ort {

// Loads a fragment by writing it as an ONNX model. Throws UF_UNSUPPORTED for what ONNX Runtime cannot show of it.
uf::Model Load(const uf::Device& device, const Fragment& fragment, uint32_t flags = 0);

}  // namespace upflow::ort
