#pragma once

#include <memory>
#include <string>

#include "scheduler/run/executable.h"
#include "scheduler/store/model_source.h"

namespace upflow {

// Adds those operators of a kind's backend whose names are still free. A load that compiles does so for every kind.
void AddOperatorsOf(const DeviceKind& kind, const Runtime& runtime, ImportOptions& options);

// Loads, simplifies and compiles. Without `options.may_fuse` the passes are left out too.
Result<std::shared_ptr<const Executable>> LoadModel(const ModelSource& source, CompileOptions options);

// Does the same, and writes the model with its kernels to `path`. An empty `target` is the device's own.
Status PrecompileModel(const ModelSource& source, CompileOptions options, const std::string& target,
                       const std::string& path);

}  // namespace upflow
