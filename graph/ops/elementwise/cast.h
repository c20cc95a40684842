#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ops/definition.h"

namespace upflow::ops {

// Cast and CastLike.
struct Cast {
  // To a power of two, which is all that float8e8m0 holds.
  enum class Rounding : uint8_t { kUp, kDown, kNearest };
  // The loader sets it for FNUZ types before opset 24, where even a saturating cast turned an infinity into NaN.
  static constexpr std::string_view kInfinityIsNan = "upflow.infinity_is_nan";

  std::optional<DType> to;  // Otherwise the type of input 1.
  bool saturate;
  Rounding rounding;
  bool infinity_is_nan;

  static Result<Cast> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
