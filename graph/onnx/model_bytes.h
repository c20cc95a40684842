#pragma once

#include <string_view>

#include "graph/base/input_file.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// Keys of `external_data` that say where in the model's own bytes a tensor's raw data lies.
inline constexpr std::string_view kEmbeddedOffset = "upflow.offset";
inline constexpr std::string_view kEmbeddedLength = "upflow.length";
inline constexpr size_t kSmallestEmbedded = 4096;
// Gives a tensor those keys.
void ReferToEmbedded(uint64_t offset, uint64_t size, proto::TensorProto& tensor);

// Parses a model without touching its large weights, which get the two keys above in place of their raw data. So
// protobuf never holds a copy of them, and its limit of 2 GB does not apply. It reads .ort files too. An error says
// what else the bytes seem to be.
Status ParseModel(InputFile& file, proto::ModelProto& model);

}  // namespace upflow::onnx
