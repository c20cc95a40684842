#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/onnx/import_options.h"

namespace upflow {

class ModelFiles;

// These give a sorted graph of known operators with every type inferred, which does not refer to the model's bytes. If
// operators are unknown, the error lists all. Errors do not name the model; the caller does.
Result<Graph> LoadOnnx(ModelFiles& files, const ImportOptions& options = {});
// An empty `external_data_dir` means the model's folder.
Result<Graph> LoadOnnxFile(const std::string& path, const std::string& external_data_dir = "");
// An empty `external_data_dir` refuses external data.
Result<Graph> LoadOnnxBytes(std::span<const std::byte> bytes, const std::string& external_data_dir = "");

// For a lone node that FindOp() does not know: the graph of its ONNX function body, given the types of its inputs (an
// undefined dtype for an absent one). The graph's inputs are the present ones. `custom` may have the function.
Result<Graph> ExpandOnnxFunction(const Node& node, std::span<const Type> input_types, const ImportOptions& custom = {});

}  // namespace upflow
