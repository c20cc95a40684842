#pragma once

#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

struct TfIdf {
  enum class Mode : uint8_t { kCount, kWeightIfPresent, kWeightedCount };
  struct Gram {
    int64_t first;  // In `pool`.
    int64_t length;
    int64_t column;
    float weight;
  };
  Mode mode;
  int64_t shortest;
  int64_t longest;
  int64_t most_skipped;
  int64_t columns;
  Tensor pool;
  std::vector<Gram> grams;

  static Result<TfIdf> Parse(const Attributes& attributes);
};

}  // namespace upflow::ops
