#pragma once

#include <upflow/backend.h>

#include <vector>

#include "graph/ops/op.h"

namespace upflow::kit {

// For the claim of a kernel that can make each update of its operator in place.
inline std::vector<ufb_alias> AliasesOf(const Node& node) {
  std::vector<ufb_alias> aliases;
  for (const auto [output, input] : FindOp(node)->updates) {
    if (node.output(output) != kNoValue) aliases.push_back({node.output(output), node.input(input)});
  }
  return aliases;
}

}  // namespace upflow::kit
