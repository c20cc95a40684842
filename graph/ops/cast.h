#pragma once

#include "graph/ir/graph.h"

namespace upflow::ops {

// Before opset 24, even a saturating Cast to an FNUZ type turned an infinity into NaN.
inline bool CastsInfinityToNan(const Node& node, DType to) {
  return node.opset < 24 && (to == DType::kFloat8E4M3Fnuz || to == DType::kFloat8E5M2Fnuz);
}

}  // namespace upflow::ops
