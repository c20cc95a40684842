#pragma once

#include <string_view>

#include "graph/base/input_file.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// By a file's first bytes. An ONNX model can start like this too, if its producer's name does.
bool LooksLikeOrtFormat(std::string_view head);

// Reads a .ort file, which holds ONNX's graph as FlatBuffers. Large weights stay in the file, as with ParseModel().
Status ParseOrtFormat(InputFile& file, proto::ModelProto& model);

}  // namespace upflow::onnx
