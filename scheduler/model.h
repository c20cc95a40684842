#pragma once

#include <memory>
#include <span>
#include <string>

#include "scheduler/run/program.h"

namespace upflow {

struct ModelSource {
  std::string path;  // If empty, `bytes` is the model.
  std::span<const std::byte> bytes;
  std::string external_data_dir;
};

// Loads, simplifies and compiles. Without `options.may_fuse` the passes are left out too.
Result<std::unique_ptr<Program>> LoadModel(const ModelSource& source, const CompileOptions& options);

}  // namespace upflow
