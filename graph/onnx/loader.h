#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow {

// Both give a sorted graph of known operators with every type inferred. If operators are unknown, the error lists all.
// Errors do not name the model; the caller does. `external_locations` receives the data files that the model names.

// An empty `external_data_dir` means the model's folder.
Result<Graph> LoadOnnxFile(const std::string& path, const std::string& external_data_dir = "",
                           std::vector<std::string>* external_locations = nullptr);
// The graph does not refer to `bytes`. An empty `external_data_dir` refuses external data.
Result<Graph> LoadOnnxBytes(std::span<const std::byte> bytes, const std::string& external_data_dir = "",
                            std::vector<std::string>* external_locations = nullptr);

// The same for a model whose external data is in memory too, by location.
Result<Graph> LoadOnnxFromMemory(std::string_view model, const std::map<std::string, std::string_view>& external_data);

// For a lone node that FindOp() does not know: the graph of its ONNX function body, given the types of its inputs (an
// undefined dtype for an absent one). The graph's inputs are the present ones.
Result<Graph> ExpandOnnxFunction(const Node& node, std::span<const Type> input_types);

}  // namespace upflow
