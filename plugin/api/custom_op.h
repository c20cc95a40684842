#pragma once

#include <memory>
#include <span>
#include <string>

#include "graph/onnx/import_options.h"
#include "plugin/api/handles.h"

struct uf_custom_op {
  upflow::OperatorName name;
  std::shared_ptr<const upflow::OpDef> with_kernel;  // May be null.
  std::string function;                              // May be empty.
};

namespace upflow::api {

// Chooses one definition for each operator. The first is that of `device`'s backend, then the application's, then that
// of another backend.
Status AddCustomOps(const Device& device, std::span<uf_custom_op* const> of_host, ImportOptions& options);

}  // namespace upflow::api
