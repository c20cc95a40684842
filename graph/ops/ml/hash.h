#pragma once

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

// The 32-bit MurmurHash3 of each element's bytes, as scikit-learn's FeatureHasher needs it.
struct MurmurHash3 {
  uint32_t seed;
  bool is_unsigned;

  static Result<MurmurHash3> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  uint32_t HashOf(DType dtype, const void* keys, int64_t index) const;
};

}  // namespace upflow::ops
