#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "graph/onnx/import_options.h"

namespace upflow {

// Where a model comes from, and which of its values are wanted besides its outputs.
struct ModelSource {
  std::string path;  // If empty, `bytes` is the model.
  std::span<const std::byte> bytes;
  std::string external_data_dir;
  bool may_be_precompiled = false;
  std::vector<std::string> extra_outputs;
  bool all_outputs = false;
  ImportOptions import;
};

}  // namespace upflow
