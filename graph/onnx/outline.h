#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/base/status.h"
#include "graph/onnx/import_options.h"

namespace upflow {

class InputFile;

struct MissingOperator {
  std::string domain, op;
  std::string reason;  // Such as "opset 1".
  std::string first_node;
  int count = 0;  // Of nodes. Those of a function count once, however often it is called.
};

// What a model's file declares. None of it is checked, so a model that cannot load has one too.
struct ModelOutline {
  struct Port {
    std::string name;
    std::string type;  // Such as "float32 [batch, 3]".
    bool has_default = false;
  };

  std::vector<Port> inputs, outputs;
  std::set<std::string> external_data;  // Locations.
  std::vector<MissingOperator> missing_operators;
};

Result<ModelOutline> OutlineOnnx(InputFile& file, const CustomOps& custom);

}  // namespace upflow
