#pragma once

#include "graph/shape/type.h"

namespace upflow::ops {

constexpr bool IsSequence(Kind kind) { return kind == Kind::kSequence || kind == Kind::kOptionalSequence; }
constexpr bool IsOptional(Kind kind) { return kind == Kind::kOptionalTensor || kind == Kind::kOptionalSequence; }

}  // namespace upflow::ops
