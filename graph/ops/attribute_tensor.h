#pragma once

// Many text and ai.onnx.ml operators take one list under one of several names, a name for each element type.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

// The first of the attributes that holds anything, as a tensor of rank 1. Empty, with no type, if none does.
Tensor AttributeTensor(const Attributes& attributes, std::initializer_list<std::string_view> names);
// The same for real numbers.
Result<std::vector<double>> AttributeNumbers(const Attributes& attributes,
                                             std::initializer_list<std::string_view> names);

// An element as a key to look up: equal for equal strings, equal integers and equal floats, and for all NaNs.
std::string KeyAt(const Tensor& tensor, int64_t index);

}  // namespace upflow::ops
