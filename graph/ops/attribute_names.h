#pragma once

#include <string_view>

#include "graph/base/status.h"

namespace upflow::ops {

// Refuses an attribute that this version of an operator does not have, since ignoring it would change the answer.
Status CheckAttributeName(std::string_view domain, std::string_view op, int opset, std::string_view attribute);

}  // namespace upflow::ops
