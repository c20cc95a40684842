#pragma once

// Byte strings that are equal only for things that are interchangeable. An empty key matches nothing.

#include <string>

#include "graph/ir/graph.h"

namespace upflow::passes {

// Empty for a large tensor, which would cost more to compare than it could save.
std::string KeyOf(const Tensor& tensor);
// Empty for a node that is random or has a body.
std::string KeyOf(const Node& node);

}  // namespace upflow::passes
